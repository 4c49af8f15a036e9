"""What all figures share: styles, text labels, axes, and rendering to PNG and PDF."""
