//! Folders of pictures.

use std::io::Cursor;

use image::{DynamicImage, ImageFormat, Rgb, RgbImage};

use crate::encode::Model;
use crate::support::Folder;

fn encoded(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    picture.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

/// A JPEG with this segment after its start.
fn with_exif(jpeg: &[u8], exif: &[u8]) -> Vec<u8> {
    [&jpeg[..2], &[0xFF, 0xE1, 0, exif.len() as u8 + 2], exif, &jpeg[2..]].concat()
}

fn identity(shape: &[&str]) -> Folder {
    Folder::with(
        &Model::default().input("x", shape).node("same", "Identity", &["x"], "y").output("y"),
    )
}

fn pixels(folder: &Folder, options: &str) -> Vec<f32> {
    folder.call(&format!("run model.onnx --inputs photos --output y.npy {options}"), 0);
    folder.load("y.npy")["y"].cast_to_vec()
}

/// From left to right, thirds of black, of orange above blue, and of white.
fn flag() -> RgbImage {
    let middle = |y| if y < 24 { [255, 128, 0] } else { [0, 0, 255] };
    RgbImage::from_fn(144, 48, |x, y| Rgb([[0; 3], middle(y), [255; 3]][x as usize / 48]))
}

#[test]
fn a_picture_gives_its_middle_however_it_was_saved() {
    let folder = identity(&["batch", "3", "48", "48"]);
    let turned = encoded(image::imageops::rotate270(&flag()), ImageFormat::Jpeg);
    let clockwise = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    folder.write("photos/a.JPG", [with_exif(&turned, clockwise), b"a trailer".to_vec()].concat());
    folder
        .write("photos/b.jpg", encoded(DynamicImage::from(flag()).into_rgba16(), ImageFormat::Png));
    folder.write("photos/c/no extension", encoded(flag(), ImageFormat::WebP));
    folder.write("photos/d.gif", encoded(flag(), ImageFormat::Gif));
    for litter in [".DS_Store", "._a.JPG", "Thumbs.db", "__MACOSX/a.jpg", "notes.txt"] {
        folder.write(&format!("photos/{litter}"), [0; 64]);
    }
    let all = pixels(&folder, "--normalize 0,0.5,0/1,0.5,0.5");
    assert_eq!(all.len(), 4 * 3 * 48 * 48);
    for picture in all.chunks(3 * 48 * 48) {
        let found =
            [10, 40].map(|row| [0, 1, 2].map(|channel| picture[(channel * 48 + row) * 48 + 24]));
        let errors =
            found.as_flattened().iter().zip([1., 0., 0., 0., -1., 2.]).map(|(a, b)| (a - b).abs());
        assert!(errors.fold(0.0, f32::max) < 0.05, "{found:?}");
    }
}

#[test]
fn the_input_decides_the_layout_and_scaling_averages() {
    let grey = identity(&["batch", "height", "width", "1"]);
    let stripes = RgbImage::from_fn(64, 64, |x, _| Rgb([if x % 2 == 0 { 200 } else { 0 }, 0, 0]));
    grey.write("photos/a.png", encoded(stripes, ImageFormat::Png));
    grey.fails(
        "run model.onnx --inputs photos --output y.npy --normalize raw",
        1,
        "--picture-size",
    );
    grey.fails("run model.onnx --inputs photos --output y.npy --picture-size 4", 1, "--normalize");
    let all = pixels(&grey, "--normalize raw --picture-size 2x4");
    assert!(all.len() == 8 && all.iter().all(|own| (own - 29.9).abs() < 1.5), "{all:?}");
}

/// A model of 5 classes from the mean colour, and pictures of three colours.
fn colours() -> Folder {
    let folder = Folder::with(
        &Model::default()
            .input("x", &["1", "3", "8", "8"])
            .weight("w", &[3, 5], &[0.5; 15])
            .node("pool", "GlobalAveragePool", &["x"], "p")
            .node("flatten", "Flatten", &["p"], "f")
            .node("head", "MatMul", &["f", "w"], "h")
            .node("softmax", "Softmax", &["h"], "y")
            .output("y"),
    );
    for (channel, name) in ["red", "green", "=blue"].into_iter().enumerate() {
        for number in 0..6 {
            let colour = |x: u32, _| {
                Rgb([0, 1, 2].map(|own| if own == channel { 250 - number } else { 4 * x as u8 }))
            };
            folder.write(
                &format!("photos/{name}/{number}.png"),
                encoded(RgbImage::from_fn(20, 12, colour), ImageFormat::Png),
            );
        }
    }
    folder
}

const TRAIN: &str =
    "train model.onnx --data photos --loss cross-entropy --lr 0.1 --batch 4 --normalize signed";

#[test]
fn a_new_head_learns_the_folders_and_its_file_remembers_them() {
    let folder = colours();
    let train = |options: &str| {
        folder.call(&format!("{TRAIN} --new-head --epochs 5 --output out.onnx {options}"), 0);
        std::fs::read(folder.path("out.onnx")).unwrap()
    };
    let random = "--random-crop --random-flip";
    assert!(
        train(random) == train(random) && train(random) != train("--record log --curves run.svg")
    );
    assert!(folder.path("log").is_dir() && folder.path("run.svg").is_file());
    folder.call("quantize out.onnx --data photos --output small.tflite", 0);
    for model in ["out.onnx", "small.tflite"] {
        folder.succeeds(&format!("run {model} --inputs photos --output scores.csv"));
        let table = seafan::data::Table::load(folder.path("scores.csv")).unwrap();
        assert_eq!(table.names(), ["file", "class", "y_0", "y_1", "y_2"]);
        assert_eq!(table.text("class").unwrap(), [["=blue"; 6], ["green"; 6], ["red"; 6]].concat());
        assert_eq!(table.text("file").unwrap()[7], "photos/green/1.png");
        let scores =
            table.tensor(seafan::DType::F32, ["y_0", "y_1", "y_2"]).unwrap().cast_to_vec::<f32>();
        assert!((scores.iter().sum::<f32>() - 18.0).abs() < 0.1);
    }
    std::fs::rename(folder.path("photos/red"), folder.path("photos/pink")).unwrap();
    folder.fails(
        "train out.onnx --data photos --loss cross-entropy --output next.onnx",
        1,
        "`pink`",
    );
}

#[test]
fn what_cannot_train_is_named_before_any_step() {
    let (folder, line) = (colours(), format!("{TRAIN} --output out.onnx"));
    let jpeg = with_exif(&encoded(flag(), ImageFormat::Jpeg), &[0xFF, 0xDA, 0xFF, 0xD9]);
    let mut huge = encoded(flag(), ImageFormat::Bmp);
    huge[18..26].copy_from_slice(&[30_000u32.to_le_bytes(); 2].concat());
    let cases: [(_, &[u8], _); _] = [
        ("red/cut.jpg", &jpeg[..jpeg.len() - 40], "truncated"),
        ("red/empty.png", &[], "empty"),
        ("red/phone.heic", b"\0\0\0\x18ftypheic", "convert it"),
        ("red/huge.bmp", &huge, "30000×30000"),
        ("loose.jpg", &jpeg, "in no class"),
    ];
    for (name, bytes, cause) in cases {
        folder.write(&format!("photos/{name}"), bytes);
        let [_, said] = folder.call(&line, 1);
        assert!(
            said.contains(name) && said.contains(cause) && !said.contains("Training"),
            "{said}"
        );
        std::fs::remove_file(folder.path(&format!("photos/{name}"))).unwrap();
    }
    folder.write("photos/none/.keep", []);
    folder.fails(&line, 1, "none has no pictures");
}
