//! Checks that some arrays are examples for a model.

use std::collections::BTreeMap;

use seafan_graph::{Result, Type, ensure, refuse};
use seafan_nn::{Dataset, Streamed};
use seafan_tensor::{DType, Tensor};

use crate::{IGNORED, Model, Port, TARGET, Tensors};

type Data = Dataset<Streamed>;

/// The model's inputs in its own order, and then the target, from arrays and from data sets of one.
pub fn ordered(model: &Model, tensors: &Tensors, streams: &BTreeMap<String, Data>) -> Result<Data> {
    let ports = model.inputs();
    let own_name = |name: &String| Port::find(ports, name).map_or(name, |port| &port.name).clone();
    let held = |own: &Tensor| Some(Dataset::new([own.clone()]).ok()?.streamed());
    let all = tensors.iter().map(|(name, own)| (own_name(name), held(own)));
    let data = BTreeMap::from_iter(
        all.chain(streams.iter().map(|(name, own)| (own_name(name), Some(own.clone())))),
    );
    let wanted: Vec<&str> = ports.iter().map(|port| &*port.name).chain([TARGET]).collect();
    ensure!(!ports.is_empty(), "the model has no input");
    ensure!(
        ports.iter().all(|port| port.name != TARGET),
        "the model has an input called `{TARGET}`, which is the name for what it should give"
    );
    if wanted.len() != data.len() || wanted.iter().any(|&name| !data.contains_key(name)) {
        let ports: Vec<String> = ports.iter().map(Port::to_string).collect();
        refuse!(
            "the data has the arrays {:?}, but training wants {} and `{TARGET}`, each with a row \
             for each example",
            Vec::from_iter(data.keys()),
            ports.join(", ")
        );
    }
    let rows = |name: &str| data[name].as_ref().map_or(0, Data::len);
    for &name in &wanted {
        ensure!(rows(name) > 0, "`{name}` holds no examples");
        ensure!(
            rows(name) == rows(TARGET),
            "`{name}` has {} rows and `{TARGET}` has {}, but each needs one for each example",
            rows(name),
            rows(TARGET)
        );
    }
    let mut all = wanted.into_iter().flat_map(|name| data[name].clone());
    let first = all.next().expect("there is an input");
    all.try_fold(first, |joined, own| joined.zip(&own))
}

/// The same examples, with each input in the model's element type.
pub fn converted(model: &Model, mut data: Data) -> Result<Data> {
    let (ports, types) = (model.inputs(), data.types());
    let (given, wanted) = (types.len(), ports.len());
    ensure!(
        given == wanted + 1,
        "the data has {given} tensors, but training wants {wanted} inputs and a target"
    );
    ensure!(!data.is_empty(), "the data holds no examples");
    for (index, (port, ty)) in ports.iter().cloned().zip(&types).enumerate() {
        check_shape(&port, ty)?;
        if let Some(dtype) = port.dtype.filter(|&own| own != ty.dtype) {
            data = data.converted(index, dtype, move |given, _| port.convert(given))?;
        }
    }
    Ok(data)
}

fn check_shape(port: &Port, given: &Type) -> Result<()> {
    let Some(shape) = &port.shape else { return Ok(()) };
    let is_batch = |axis: usize| matches!(shape[axis].name(), Some("batch" | "batch_size"));
    ensure!(
        (0..shape.len()).find(|&axis| is_batch(axis)).is_none_or(|axis| axis == 0),
        "the examples must be on the first axis of {port}: export the model with the batch first"
    );
    let mut sizes = shape.iter().zip(given.shape.iter()).skip(1);
    ensure!(
        shape.len() == given.rank() && sizes.all(|(own, size)| own.size().is_none() || own == size),
        "the data has {given}, but the model wants {port}, with any number of rows"
    );
    Ok(())
}

/// The same examples with their labels as `i64`, and whether some may be [`IGNORED`]. Labels that
/// aren't in memory are checked as they are read.
pub fn with_labels(data: &Data, classes: usize) -> Result<(Data, bool)> {
    let last = data.types().len() - 1;
    let data = data.converted(last, DType::I64, move |given, rows| {
        let is_stray = |label: &i128| *label != IGNORED.into() && !(0..classes as i128).contains(label);
        if let Some((at, label)) = given.scalars().map(|own| own.to_i128()).enumerate().find(|own| is_stray(&own.1)) {
            let row = at / (given.len() / given.shape()[0]);
            let row = rows.map_or(row, |rows| rows[row]);
            refuse!(Input, "row {row} of `{TARGET}` has the label {label}, but the model has {classes} classes, from 0");
        }
        given.cast(DType::I64)
    })?;
    let labels = data.select([last])?;
    if !labels.is_in_memory() {
        return Ok((data, true));
    }
    let labels = labels.load()?;
    let labels = labels.tensors()[0].as_slice::<i64>()?;
    ensure!(
        labels.iter().any(|&own| own != IGNORED),
        "every label is {IGNORED}, which means to ignore it"
    );
    Ok((data, labels.contains(&IGNORED)))
}
