//! A model's input from pictures, and its target from their folders.

use seafan_format::{Port, TARGET};
use seafan_tensor::{Result, Tensor};

use super::columns::example_size;
use super::{DataFile, Inputs, Reader, Target};
use crate::{Pictures, Preparation, Table};

impl Reader {
    /// Adds the pictures to `all`. If they may be `labelled`, and a target is wanted, their folders are it.
    pub(super) fn read_pictures(
        &mut self,
        file: &DataFile,
        all: &mut Inputs,
        labelled: bool,
    ) -> Result<()> {
        let (options, path, port) =
            (&self.options.pictures, file.path.display(), self.picture_port(file, all)?);
        // A size that the file records may be that of a port which has since been fixed at another.
        let is_open =
            port.shape.iter().flat_map(|own| own.iter().skip(1)).any(|own| own.size().is_none());
        let size = options.size.or(self.known.picture_size.filter(|_| is_open));
        let plain = Preparation::for_input(port, size, options.normalize.or(self.known.normalize))?;
        let preparation = options.random_crop.into_iter().fold(plain, Preparation::random_crop);
        let preparation = if options.random_flip { preparation.random_flip() } else { preparation };
        let (name, most, mut pictures) =
            (port.name.clone(), options.most, Pictures::open(&file.path)?);
        (self.known.normalize, self.known.picture_size) = preparation.recorded();
        if let others @ [first, ..] = pictures.others() {
            let (count, first) = (others.len(), first.display());
            self.notes.push(format!(
                "{path}: left out what is no picture: {count} files, such as {first}"
            ));
        }
        let mut labels = (labelled && self.target.is_some())
            .then(|| self.folder_labels(&pictures))
            .transpose()?;
        if let Some(most) = most.filter(|&most| most < pictures.files().len()) {
            let len = pictures.files().len();
            self.notes.push(format!("{path}: using {most} of its {len} pictures"));
            let rows = Vec::from_iter((0..most).map(|own| own * len / most));
            (pictures, labels) =
                (pictures.at_most(most), labels.map(|own| own.rows(&rows)).transpose()?);
        }
        let data = if self.target.is_some() {
            pictures.checked(&preparation)
        } else {
            pictures.dataset(&preparation)
        };
        all.tensors.extend(labels.map(|own| (TARGET.into(), own)));
        all.from_tables.insert(name.clone());
        all.streams.insert(name, data?);
        all.pictures = pictures.files().into();
        Ok(())
    }

    /// The input that the file is named for, or else the only one that could take pictures.
    fn picture_port(&self, file: &DataFile, given: &Inputs) -> Result<&Port> {
        if let Some(name) = &file.name {
            return Port::find(&self.inputs, name)
                .ok_or_else(|| error!(Input, "there is no input `{name}`"));
        }
        let mut left = Vec::from_iter(self.inputs.iter().filter(|port| !given.has(&port.name)));
        if left.len() > 1 {
            left.retain(|port| port.shape.as_ref().is_some_and(|own| own.len() == 4));
        }
        let [port] = left[..] else {
            refuse!(Input, "say which input takes the pictures, as in NAME={}", file.path.display())
        };
        Ok(port)
    }

    fn folder_labels(&mut self, pictures: &Pictures) -> Result<Tensor> {
        let Some((Target::Classes, output)) = &self.target else {
            refuse!(
                Input,
                "folders of pictures give classes. For values, give `{TARGET}` in a file of its own"
            )
        };
        let is_known = self.classes.as_ref().is_some_and(|own| !own.is_empty());
        let classes =
            self.classes.take().filter(|_| is_known).unwrap_or_else(|| pictures.classes().into());
        let (classes, advice) =
            (self.classes.insert(classes), "--new-head trains on other classes");
        let labels = pictures.labels(classes);
        let labels = labels
            .map_err(|error| if is_known { error!(Input, "{error}. {advice}") } else { error })?;
        match example_size(output) {
            Some(count) if count < classes.len() => {
                refuse!(
                    Input,
                    "the model scores {count} classes, but there are {}. {advice}",
                    Table::list(classes)
                )
            }
            Some(count) if count > classes.len() => {
                self.notes.push(format!("the model scores {count} classes, and the folders are the first {}: see --new-head", classes.len()));
            }
            _ => {}
        }
        Ok(labels)
    }
}
