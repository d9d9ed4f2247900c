"""Real files, made on the spot."""

import io

from PIL import Image
from pypdf import PdfWriter


def image(size=(40, 30), kind="PNG", colour="red"):
    Image.new("RGB", size, colour).save(made := io.BytesIO(), kind)
    return made.getvalue()


def pdf(pages=1, password=None, owner=None):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(200, 200)
    if password or owner:
        writer.encrypt(password, owner)
    writer.write(made := io.BytesIO())
    return made.getvalue()
