"""JPEG and JPEG-LS through imagecodecs, as a plugin of pydicom's decoders.

Of pydicom's own plugins for lossless JPEG, libjpeg is under the GPL, and GDCM ends the process on some damaged streams.
"""

from typing import TYPE_CHECKING

from pydicom import uid

if TYPE_CHECKING:
    from pydicom.pixels.decoders.base import Decoder, DecodeRunner

_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"


def decoder_for(syntax: uid.UID) -> "Decoder":
    """pydicom's decoder, or for JPEG a new one that has only this plugin. A caller's pydicom stays as it is.

    Raises:
        NotImplementedError: pydicom does not know the syntax.
    """
    # Not at the top: MONAI Label reads NIfTI with this package and pydicom 2, which has no such module.
    from pydicom.pixels.decoders.base import Decoder, get_decoder

    if not is_available(syntax):
        return get_decoder(syntax)
    decoder = Decoder(syntax)
    decoder.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
    return decoder


def is_available(syntax: str) -> bool:
    """Whether this plugin decodes the syntax. pydicom calls it by this name."""
    return syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes)


def decode_frame(frame: bytes, runner: "DecodeRunner") -> bytes:
    import imagecodecs

    # libjpeg-turbo would fill in the rest of an image that is cut off.
    if frame.rfind(_END_OF_IMAGE) < frame.rfind(_START_OF_SCAN):
        raise ValueError("The stream has no end")
    is_jpeg_ls = runner.transfer_syntax in uid.JPEGLSTransferSyntaxes
    image = imagecodecs.jpegls_decode(frame) if is_jpeg_ls else imagecodecs.jpeg8_decode(frame)
    if image.shape != (runner.rows, runner.columns):
        raise ValueError("The stream's size is not the header's")
    # A stream of up to 8 bits comes as bytes, whatever the header allocates.
    return image.astype(f"<u{runner.bits_allocated // 8}", casting="safe").tobytes()
