"""Small synthetic scenes whose class is visible in shape or texture, among distractors."""

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

Random = np.random.RandomState
Colour = tuple[int, int, int]
Box = tuple[int, float, float, float, float]

SCENE_SIZE = (160, 120)


def draw_footpath(rng: Random, encroached: bool) -> Image.Image:
    """A pavement, with stalls on it or beside it."""
    image = _draw_texture(rng, _jitter_colour(rng, (95, 120, 85), 25))
    draw = ImageDraw.Draw(image)
    centre = rng.randint(60, 100)
    paving = _jitter_colour(rng, (175, 168, 158), 20)
    draw.polygon(
        [(centre - 16, 0), (centre + 16, 0), (centre + 48, 120), (centre - 48, 120)], paving
    )
    for _ in range(rng.randint(2, 5) if encroached else rng.randint(0, 3)):
        offset = rng.randint(-22, 22) if encroached else rng.choice([-1, 1]) * 62
        x, y, half_size = centre + offset, rng.randint(25, 105), rng.randint(7, 14)
        draw.rectangle(
            (x - half_size, y - half_size, x + half_size, y + half_size),
            _jitter_colour(rng, (150, 110, 110), 100),
        )
    return _add_noise(rng, image)


def draw_street(rng: Random, auto: bool) -> tuple[Image.Image, list[Box]]:
    """Vehicles and their YOLO boxes: 0 has a closed cabin, 1 has a hood on large wheels."""
    image = _draw_texture(rng, _jitter_colour(rng, (125, 125, 130), 25))
    draw = ImageDraw.Draw(image)
    boxes: list[Box] = []
    class_ids = [0 if auto else 1, *[1] * rng.randint(0, 2)]
    for class_id, lane in zip(class_ids, rng.permutation([42, 118]), strict=False):
        x, y, r = lane + rng.randint(-8, 9), rng.randint(42, 80), rng.randint(22, 32)
        if class_id == 0:
            paint = _jitter_colour(rng, (60, 150, 80), 55)
            draw.rounded_rectangle((x - r, y - r, x + r, y + r * 0.7), 7, paint)
            draw.rectangle((x - r * 0.7, y - r * 0.7, x + r * 0.2, y - r * 0.1), (200, 220, 230))
        else:
            paint = _jitter_colour(rng, (165, 90, 90), 70)
            draw.pieslice((x - r, y - r, x + r, y + r), 180, 360, paint)
        wheel = r * (0.45 if class_id else 0.25)
        for hub in (x - r * 0.55, x + r * 0.55):
            draw.circle((hub, y + r - wheel), wheel, outline=(25, 25, 25), width=3)
        boxes.append(
            (
                class_id,
                x / SCENE_SIZE[0],
                y / SCENE_SIZE[1],
                2 * r / SCENE_SIZE[0],
                2 * r / SCENE_SIZE[1],
            )
        )
    return _add_noise(rng, image), boxes


def draw_road(rng: Random, damaged: bool) -> Image.Image:
    """Asphalt with a painted line, and cracks and potholes if it is damaged."""
    image = _draw_texture(rng, _jitter_colour(rng, (120, 120, 122), 6 + 14 * rng.randint(2)))
    draw = ImageDraw.Draw(image)
    draw.line((rng.randint(40, 120), 0, rng.randint(40, 120), 120), (225, 220, 190), 4)
    for _ in range(rng.randint(2, 5) if damaged else 0):
        crack = rng.uniform((20, 20), (140, 100)) + rng.normal(0, 9, (8, 2)).cumsum(axis=0)
        draw.line(crack.ravel().tolist(), _jitter_colour(rng, (45, 45, 45), 10), 3)
        draw.circle(tuple(crack[0]), rng.randint(3, 10), _jitter_colour(rng, (60, 55, 50), 10))
    return _add_noise(rng, image)


def draw_mango(rng: Random, variety: int) -> Image.Image:
    """A speckled fruit on a pale table. Varieties overlap in colour and in shape."""
    colour, width = [((110, 160, 60), 34), ((200, 180, 60), 26), ((200, 140, 70), 38)][variety]
    table = Image.new("RGB", (120, 160), _jitter_colour(rng, (225, 225, 220), 8))
    radii = width + rng.uniform(-5, 5), rng.uniform(46, 58)
    return _draw_specimen(rng, table, _jitter_colour(rng, colour, 30), radii)


def draw_grain(rng: Random, variety: int, size: tuple[int, int] = SCENE_SIZE) -> Image.Image:
    """One grain on black. Grains of a variety are alike but for their fine markings."""
    colour, length, width = [
        ((205, 170, 100), 48, 13),
        ((200, 165, 105), 36, 19),
        ((175, 125, 80), 47, 19),
        ((215, 195, 140), 35, 13),
    ][variety]
    scale = size[1] / SCENE_SIZE[1]
    radii = (length + rng.uniform(-4, 4)) * scale, (width + rng.uniform(-2, 2)) * scale
    return _draw_specimen(rng, Image.new("RGB", size), _jitter_colour(rng, colour, 12), radii)


def augment_image(rng: Random, image: Image.Image) -> Image.Image:
    """Return `image` randomly mirrored, rotated, cropped and recoloured."""
    augmented_image = ImageOps.mirror(image) if rng.randint(2) else image
    augmented_image = augmented_image.rotate(
        rng.uniform(-30, 30) + 180 * rng.randint(2), Image.Resampling.BILINEAR
    )
    crop_fraction = rng.uniform(0.8, 1)
    left, top = rng.uniform(0, 1 - crop_fraction, 2) * image.size
    box = left, top, left + crop_fraction * image.width, top + crop_fraction * image.height
    augmented_image = augmented_image.resize(image.size, Image.Resampling.BILINEAR, box)
    augmented_image = ImageEnhance.Brightness(augmented_image).enhance(rng.uniform(0.8, 1.2))
    return ImageEnhance.Color(augmented_image).enhance(rng.uniform(0.7, 1.3))


def _draw_specimen(
    rng: Random, background: Image.Image, colour: Colour, radii: tuple[float, float]
) -> Image.Image:
    x, y = np.array(background.size) * rng.uniform(0.45, 0.55, 2)
    outline = Image.new("L", background.size)
    ImageDraw.Draw(outline).ellipse((x - radii[0], y - radii[1], x + radii[0], y + radii[1]), 255)
    outline = outline.rotate(rng.uniform(-25, 25), Image.Resampling.BILINEAR)
    texture = _draw_texture(rng, colour, background.size, grid_size=40)
    return Image.composite(texture, background, outline.filter(ImageFilter.BoxBlur(1)))


def _draw_texture(
    rng: Random, colour: Colour, size: tuple[int, int] = SCENE_SIZE, grid_size: int = 12
) -> Image.Image:
    noise = np.clip(colour + rng.normal(0, 14, (grid_size, grid_size, 1)), 0, 255)
    return Image.fromarray(noise.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def _add_noise(rng: Random, image: Image.Image) -> Image.Image:
    noisy = np.asarray(image) + rng.normal(0, 6, (image.height, image.width, 1))
    return Image.fromarray(np.clip(noisy, 0, 255).astype(np.uint8))


def _jitter_colour(rng: Random, colour: Colour, spread: int) -> Colour:
    red, green, blue = np.clip(colour + rng.randint(-spread, spread + 1, 3), 0, 255).tolist()
    return red, green, blue
