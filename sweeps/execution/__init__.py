"""Run cells on Ray Tune and forward their events, independently of the policy that chose them."""
