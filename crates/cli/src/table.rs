//! The options that say how a table is read, which of its columns are what, and how pictures
//! become an input.

use anyhow::{Result, anyhow};
use clap::Args;
use seafan::data::{self, Decimal, Normalize, PictureOptions, ReadOptions};

use crate::parse::{Choices, one_of};

const HEADING: &str = "Tables";
const ANSWERS: Choices<bool> = &[("yes", None, true), ("no", None, false)];
const MARKS: Choices<Decimal> = &[("point", None, Decimal::Point), ("comma", None, Decimal::Comma)];

// No doc comment: it would replace that of each subcommand.
#[derive(Args)]
pub struct TableOptions {
    /// The columns that are the target, and so no inputs [default: as in training, or `target`]
    #[arg(long, value_name = "NAMES", help_heading = HEADING)]
    pub target: Option<String>,
    /// The columns that fill an input, in order, as in `a,b,first..last`. May be repeated
    ///
    /// The default is those that the model was trained on, or those named after the input, such as
    /// x or x_0, x_1, or else all that are left. `x0`, `x.0` and `x[0]` serve too, and for a model's only
    /// input such columns must fill it. If too many are left, and those with numbers fit, columns of
    /// text are left out.
    #[arg(long, value_name = "[INPUT=]NAMES", help_heading = HEADING)]
    pub columns: Vec<String>,
    /// The classes' names, in the order of the model's scores [default: as in training, or sorted]
    ///
    /// `run` then adds the likeliest class to a .csv output, as the column `class`, or `class_name`
    /// if an output has that name.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = HEADING)]
    pub classes: Vec<String>,
    /// Whether a line names the columns, where that is in doubt
    #[arg(long, value_parser = one_of(ANSWERS), help_heading = HEADING)]
    header: Option<bool>,
    /// The decimal mark, where a number such as 1.234 leaves it in doubt
    #[arg(long, value_name = "MARK", value_parser = one_of(MARKS), help_heading = HEADING)]
    decimal: Option<Decimal>,
    /// The character between cells, or `tab` [default: whichever of , ; | and tab fits]
    #[arg(long, value_name = "CHARACTER", value_parser = separator, help_heading = HEADING)]
    separator: Option<char>,
    /// How the model wants its pixels: imagenet, clip, unit (0 to 1), signed (-1 to 1), raw (0 to 255),
    /// or MEAN/DEVIATION, as in 0.5,0.5,0.5/0.25,0.25,0.25 [default: as in training]
    #[arg(long, value_name = "SCALE", help_heading = "Pictures")]
    normalize: Option<Normalize>,
    /// The size that pictures get, if the model leaves it open, as in 224 or 240x320 [default: as in training]
    #[arg(long, value_name = "HEIGHT[xWIDTH]", value_parser = picture_size, help_heading = "Pictures")]
    picture_size: Option<[usize; 2]>,
}

fn separator(text: &str) -> Result<char> {
    match text {
        "tab" | "\\t" => Ok('\t'),
        _ => text.parse().map_err(|_| anyhow!("it should be one character, or `tab`")),
    }
}

fn picture_size(text: &str) -> Result<[usize; 2]> {
    let (height, width) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
    Ok([crate::parse::positive(height)?, crate::parse::positive(width)?])
}

impl TableOptions {
    /// The options for a sample, which takes at most so many pictures.
    pub fn sampling(&self, pictures: usize) -> ReadOptions {
        let mut options = self.parsed();
        options.pictures.most = Some(pictures);
        options
    }

    pub fn parsed(&self) -> ReadOptions {
        let TableOptions { separator, decimal, header, .. } = *self;
        ReadOptions {
            target: self.target.clone(),
            columns: self.columns.clone(),
            classes: self.classes.clone(),
            table: data::TableOptions { separator, decimal, header },
            pictures: PictureOptions {
                normalize: self.normalize,
                size: self.picture_size,
                ..Default::default()
            },
        }
    }
}
