//! From a picture's file to upright red, green and blue.

use std::io::Cursor;
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits, RgbImage};
use seafan_tensor::files::impostor;
use seafan_tensor::{Error, Result};

/// A little more than the largest cameras' 200 million.
const MOST_PIXELS: u64 = 1 << 28;
const MOST_FILE_BYTES: u64 = 1 << 30;

/// The picture, and a checksum of its file.
pub(super) fn open(path: &Path) -> Result<(RgbImage, u32)> {
    let read = || {
        let len = path.metadata()?.len();
        ensure!(
            len <= MOST_FILE_BYTES,
            Unsupported,
            "it has {len} bytes, and a picture may have 1 GiB"
        );
        let bytes = std::fs::read(path)?;
        Ok((decode(&bytes)?, crc32fast::hash(&bytes)))
    };
    read().map_err(Error::reading::<Error>(path))
}

fn decode(bytes: &[u8]) -> Result<RgbImage> {
    let Some(format) = image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled) else {
        impostor(bytes).map_or(Ok(()), |cause| Err(error!(BadFile, "{cause}")))?;
        refuse!(
            Unsupported,
            "it is no JPEG, PNG, WebP, GIF, BMP, TIFF or PNM: convert it to one of those"
        )
    };
    let damaged = |error| match error {
        ImageError::Unsupported(error) => error!(Unsupported, "{error}"),
        _ => error!(BadFile, "the picture is damaged: {}", error.to_string().trim()),
    };
    let (mut reader, mut limits) =
        (ImageReader::with_format(Cursor::new(bytes), format), Limits::default());
    limits.max_alloc = Some(8 * MOST_PIXELS);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    let is_allowed = (1..=MOST_PIXELS).contains(&(u64::from(width) * u64::from(height)));
    ensure!(
        is_allowed,
        Unsupported,
        "it has {width}×{height} pixels, and a picture may have 1 to {MOST_PIXELS}"
    );
    ensure!(
        format != ImageFormat::Jpeg || has_end(bytes),
        BadFile,
        "the picture is damaged: the file is truncated"
    );
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut picture = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    picture.apply_orientation(orientation);
    Ok(picture.into_rgb8())
}

/// Whether a JPEG has the mark of its end. The decoder would paint what is missing grey. A thumbnail
/// has such a mark too, so this skips the segments up to the first scan.
fn has_end(bytes: &[u8]) -> bool {
    let mut rest = &bytes[2..];
    loop {
        rest = match *rest {
            [0xFF, 0xDA, ..] => return rest.windows(2).any(|pair| pair == [0xFF, 0xD9]),
            [0xFF, 0xC0..=0xFE, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            [_, ..] => &rest[1..],
            [] => return false,
        };
    }
}
