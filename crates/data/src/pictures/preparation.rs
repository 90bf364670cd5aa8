//! From a picture to a model's input.

use std::path::Path;

use fast_image_resize::images::{Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};
use fastrand::Rng;
use image::RgbImage;
use seafan_format::Port;
use seafan_tensor::{DType, Quantization, Result, Tensor};

use super::decode;
use crate::Normalize;

const LONGEST_SIDE: usize = 1 << 14;

/// A random crop is at most so much wider than the model's input, for its height, or narrower.
const MOST_STRETCH: f64 = 4.0 / 3.0;

/// How pictures become tensors.
///
/// As in torchvision, a picture is scaled bilinearly, with antialiasing, until it just covers the
/// size, and the middle is cut out. Random crops and flips happen only in shuffled epochs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Preparation {
    /// The height and the width.
    size: [usize; 2],
    normalize: Normalize,
    channels: usize,
    /// The axis of an example that has them. A grey one may have none.
    channel_axis: Option<usize>,
    dtype: DType,
    quantization: Option<Quantization>,
    least_area: Option<f64>,
    flips: bool,
}

impl Preparation {
    /// One that gives `f32[3, height, width]`.
    pub fn new(size: [usize; 2], normalize: Normalize) -> Preparation {
        let (dtype, channel_axis) = (DType::F32, Some(0));
        Preparation {
            size,
            normalize,
            channels: 3,
            channel_axis,
            dtype,
            quantization: None,
            least_area: None,
            flips: false,
        }
    }

    /// One that gives what a model's input takes: its type, its one or three channels, first or last,
    /// and its height and width. A `size` is needed only if those are free, and `normalize` unless
    /// the input takes plain bytes.
    pub fn for_input(
        port: &Port,
        size: Option<[usize; 2]>,
        normalize: Option<Normalize>,
    ) -> Result<Preparation> {
        let sizes =
            Vec::from_iter(port.shape.iter().flat_map(|own| own.iter().map(|own| own.size())));
        let (channels, channel_axis, sides) = match sizes[..] {
            [_, Some(channels @ (1 | 3)), height, width] => (channels, Some(0), [height, width]),
            [_, height, width, Some(channels @ (1 | 3))] => (channels, Some(2), [height, width]),
            [_, None, height, width] => (3, Some(0), [height, width]),
            [_, height, width] if height != Some(3) && width != Some(3) => {
                (1, None, [height, width])
            }
            _ => refuse!(
                Input,
                "pictures need an input with a batch, a height, a width and 1 or 3 channels, and not {port}"
            ),
        };
        let [Some(height), Some(width)] = [0, 1].map(|at| sides[at].or(size.map(|own| own[at])))
        else {
            refuse!(Argument, "{port} leaves the size of a picture open: give --picture-size")
        };
        let fits = size.is_none_or(|own| own == [height, width]);
        ensure!(fits, Argument, "--picture-size is not that of {port}");
        let (dtype, quantization) =
            (port.dtype.unwrap_or(DType::F32), port.quantization.as_deref().cloned());
        let is_plain = !dtype.is_float() && quantization.is_none();
        let raw: Normalize = "raw".parse()?;
        ensure!(
            !is_plain
                || dtype.highest().to_f64() >= 255.0 && normalize.is_none_or(|own| own == raw),
            Argument,
            "{port} can take only pixels from 0 to 255, and needs a type that holds those"
        );
        let Some(normalize) = normalize.or(is_plain.then_some(raw)) else {
            refuse!(
                Argument,
                "the model's file doesn't say how it wants its pixels scaled. Give --normalize {}",
                Normalize::FORMS
            )
        };
        let is_uniform =
            [normalize.mean, normalize.deviation].iter().all(|all| *all == [all[0]; 3]);
        ensure!(
            channels == 3 || is_uniform,
            Argument,
            "{port} is grey, and so takes one mean and one deviation"
        );
        Ok(Preparation {
            channels,
            channel_axis,
            dtype,
            quantization,
            ..Preparation::new([height, width], normalize)
        })
    }

    /// In training, takes a random part of each picture in place of the middle. That has from this
    /// share of its area to all, and is stretched by up to 4/3 either way.
    pub fn random_crop(self, least_area: f64) -> Preparation {
        Preparation { least_area: Some(least_area), ..self }
    }

    /// In training, mirrors half of the pictures from left to right.
    pub fn random_flip(self) -> Preparation {
        Preparation { flips: true, ..self }
    }

    /// One picture, without an axis for the batch.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Tensor> {
        self.load_with(path.as_ref(), None)
    }

    pub(super) fn load_with(&self, path: &Path, seed: Option<u64>) -> Result<Tensor> {
        self.tensor(&self.fitted(&decode::open(path)?.0, seed)?, seed)
    }

    /// What a trained model records.
    pub(crate) fn recorded(&self) -> (Option<Normalize>, Option<[usize; 2]>) {
        (Some(self.normalize), Some(self.size))
    }

    /// A checkpoint knows its data by this text.
    pub(super) fn identity(&self) -> String {
        format!(
            "{:?} {} {} {}",
            self.size,
            self.normalize,
            self.least_area.unwrap_or(0.0),
            self.flips
        )
    }

    /// How many [fitted](Self::fitted) pictures are worth keeping in so many bytes.
    pub(super) fn kept_within(&self, bytes: usize) -> usize {
        if self.least_area.is_some() {
            0
        } else {
            bytes / 3 / self.size[0].max(1) / self.size[1].max(1)
        }
    }

    /// The red, green and blue of each pixel, at the model's size.
    pub(super) fn fitted(&self, picture: &RgbImage, seed: Option<u64>) -> Result<Vec<u8>> {
        let is_sized = self.size.iter().all(|side| (1..=LONGEST_SIDE).contains(side));
        ensure!(
            is_sized,
            Argument,
            "a picture's sides must be from 1 to {LONGEST_SIDE}, not {:?}",
            self.size
        );
        let is_share = self.least_area.is_none_or(|own| own > 0.0 && own <= 1.0);
        ensure!(is_share, Argument, "the least area of a crop must be above 0, and at most 1");
        let whole = [picture.height(), picture.width()].map(f64::from);
        let random = self
            .least_area
            .zip(seed)
            .and_then(|(least, seed)| self.random_part(whole, least, seed));
        let [(top, height), (left, width)] = random.unwrap_or_else(|| self.middle(whole));
        let filter = ResizeAlg::Convolution(FilterType::Bilinear);
        let options = ResizeOptions::new().resize_alg(filter).crop(left, top, width, height);
        let source = ImageRef::new(picture.width(), picture.height(), picture, PixelType::U8x3);
        let mut fitted = Image::new(self.size[1] as u32, self.size[0] as u32, PixelType::U8x3);
        Resizer::new()
            .resize(&source.expect("it has that many bytes"), &mut fitted, &options)
            .map_err(|error| error!(Input, "cannot scale a picture: {error}"))?;
        Ok(fitted.into_vec())
    }

    /// The start and the length along each axis. The scaled picture has whole pixels, as has the cut.
    fn middle(&self, whole: [f64; 2]) -> [(f64, f64); 2] {
        let size = self.size.map(|side| side as f64);
        let tight = usize::from(size[1] * whole[0] > size[0] * whole[1]);
        [0, 1].map(|axis| {
            let scaled = (size[tight] * whole[axis] / whole[tight]).floor().max(size[axis]);
            let start = ((scaled - size[axis]) / 2.0).round_ties_even() * whole[axis] / scaled;
            (start, (size[axis] * whole[axis] / scaled).min(whole[axis] - start) * (1.0 - 1e-12))
        })
    }

    /// The same for a random part, unless ten draws all overhang the picture.
    fn random_part(&self, whole: [f64; 2], least_area: f64, seed: u64) -> Option<[(f64, f64); 2]> {
        let mut random = Rng::with_seed(seed);
        (0..10).find_map(|_| {
            let area = whole[0] * whole[1] * (least_area + (1.0 - least_area) * random.f64());
            let ratio = self.size[1] as f64 / self.size[0] as f64
                * MOST_STRETCH.powf(2.0 * random.f64() - 1.0);
            let sides = [area / ratio, area * ratio].map(|own| own.sqrt().round().max(1.0));
            let room = [0, 1].map(|axis| whole[axis] - sides[axis]);
            (room[0].min(room[1]) >= 0.0)
                .then(|| [0, 1].map(|axis| (random.u32(..=room[axis] as u32).into(), sides[axis])))
        })
    }

    /// The tensor of [fitted](Self::fitted) pixels.
    pub(super) fn tensor(&self, pixels: &[u8], seed: Option<u64>) -> Result<Tensor> {
        let levels = Tensor::from_fn([self.channels, 256], |at| {
            let value = ((at % 256) as f64 / 255.0 - self.normalize.mean[at / 256])
                / self.normalize.deviation[at / 256];
            match &self.quantization {
                Some(own) => {
                    (value / f64::from(own.scales()[0])).round() + f64::from(own.zero_points()[0])
                }
                None if self.dtype.is_float() => value,
                None => value.round(),
            }
        })?;
        let mut shape = self.size.to_vec();
        self.channel_axis.inspect(|&axis| shape.insert(axis, self.channels));
        let (levels, mut tensor) = (levels.cast(self.dtype)?, Tensor::zeros(self.dtype, shape)?);
        let fill = match self.dtype.size() {
            1 => Preparation::fill::<1>,
            2 => Preparation::fill::<2>,
            4 => Preparation::fill::<4>,
            _ => Preparation::fill::<8>,
        };
        fill(
            self,
            pixels,
            levels.bytes(),
            self.flips && seed.is_some_and(|own| own & 1 == 1),
            tensor.bytes_mut(),
        );
        Ok(tensor)
    }

    /// `levels` has the element for each byte of each channel.
    fn fill<const SIZE: usize>(
        &self,
        pixels: &[u8],
        levels: &[u8],
        flipped: bool,
        tensor: &mut [u8],
    ) {
        let ([height, width], levels, tensor) =
            (self.size, levels.as_chunks::<SIZE>().0, tensor.as_chunks_mut().0);
        let (pixel_step, channel_step) =
            if self.channel_axis == Some(0) { (1, height * width) } else { (self.channels, 1) };
        for (row, line) in pixels.as_chunks::<3>().0.chunks(width).enumerate() {
            for (column, pixel) in line.iter().enumerate() {
                let place =
                    (row * width + if flipped { width - 1 - column } else { column }) * pixel_step;
                let [red, green, blue] = pixel.map(usize::from);
                if self.channels == 1 {
                    tensor[place] = levels[(299 * red + 587 * green + 114 * blue + 500) / 1000];
                } else {
                    for (channel, level) in [red, green, blue].into_iter().enumerate() {
                        tensor[place + channel * channel_step] = levels[256 * channel + level];
                    }
                }
            }
        }
    }
}
