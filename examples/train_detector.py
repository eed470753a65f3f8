"""Train a detector from two folders of images, save it for OpenCV, and draw what it finds.

    python examples/train_detector.py positives/ backgrounds/ --detect photos/ --out detector/

`positives` holds crops of the object, of any size, all framed alike. `backgrounds` holds whole images
without it. Run the same command again to resume an interrupted run.
"""

import argparse
from pathlib import Path

from PIL import Image, ImageDraw

from jaxboost import vision
from jaxboost.vision.images import eight_bit_image


def images_in(folder):
    """Each image under a folder, as 8-bit RGB and the way up that a viewer shows it."""
    paths = sorted(
        path for path in folder.rglob("[!.]*") if path.suffix.lower() in Image.registered_extensions()
    )
    if not paths:
        raise SystemExit(f"There are no images in {folder}.")
    return ((path, read(path)) for path in paths)


def read(path):
    with Image.open(path) as image:  # Pillow's convert("RGB") would turn 16-bit grey white
        return Image.fromarray(eight_bit_image(image, str(path))).convert("RGB")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("positives", type=Path)
    parser.add_argument("backgrounds", type=Path)
    parser.add_argument("--detect", type=Path, help="a folder of images to draw boxes on")
    parser.add_argument("--out", type=Path, default=Path("detector"), help="the folder for the results")
    parser.add_argument("--window", type=int, nargs=2, default=(24, 24), metavar=("HEIGHT", "WIDTH"))
    parser.add_argument("--stages", type=int, default=25)
    parser.add_argument("--features", type=int, default=20_000, help="more is slower and somewhat better")
    parser.add_argument("--no-mirror", action="store_true", help="for objects unlike their mirror image")
    args = parser.parse_args()

    height, width = args.window
    positives = [image.resize((width, height)) for _, image in images_in(args.positives)]
    backgrounds = (image.convert("L") for _, image in images_in(args.backgrounds))
    photos = images_in(args.detect) if args.detect else []
    args.out.mkdir(parents=True, exist_ok=True)
    cascade = vision.train_cascade(
        positives,
        backgrounds,
        stages=args.stages,
        bank=vision.haar_bank((height, width), max_features=args.features),
        mirror=not args.no_mirror,
        checkpoint=args.out / "cascade.xml",
        progress=True,
    )
    print(f"{cascade} is in {args.out / 'cascade.xml'}")

    for path, image in photos:
        boxes = cascade.detect(image)
        for x, y, box_width, box_height in boxes.tolist():
            ImageDraw.Draw(image).rectangle((x, y, x + box_width, y + box_height), outline="lime", width=2)
        picture = args.out / f"{path.relative_to(args.detect)}.boxes.png"
        picture.parent.mkdir(parents=True, exist_ok=True)
        image.save(picture)
        print(f"{len(boxes)} boxes in {picture}")


if __name__ == "__main__":
    main()
