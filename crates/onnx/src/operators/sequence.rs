//! Sequences and optionals, which exist only while the graph is built.

use seafan_graph::{Check, Var, ensure, refuse};
use seafan_tensor::DType;

use super::slicing::chunks;
use crate::import::{Item, Node};

/// The most tensors that one is split into.
const LONGEST: usize = 1 << 16;

operators! { |n|
    "Identity" => first(n);
    "SequenceEmpty" ["dtype"] => n.int("dtype").map(|_| Item::Sequence(Vec::new()))?;
    "SequenceConstruct" => Item::Sequence(n.inputs()?);
    "SequenceLength" => n.g.size(sequence(n)?.len());
    "SequenceAt" => {
        let parts = sequence(n)?;
        parts[position(n, n.input(1)?, parts.len(), false)?]
    };
    "SequenceInsert" => {
        let mut parts = sequence(n)?;
        let place = n.optional(2)?.map_or(Ok(parts.len()), |given| position(n, given, parts.len(), true))?;
        parts.insert(place, n.input(1)?);
        Item::Sequence(parts)
    };
    "SequenceErase" => {
        let mut parts = sequence(n)?;
        parts.remove(position(n, n.optional(1)?.unwrap_or(n.g.size(-1)), parts.len(), false)?);
        Item::Sequence(parts)
    };
    "SequenceMap" ["body"] => map(n)?;
    "SplitToSequence" ["axis", "keepdims"] => Item::Sequence(split(n)?);
    "ConcatFromSequence" ["axis", "new_axis"] => {
        let (parts, axis) = (sequence(n)?, n.required("axis", Node::int)? as isize);
        if n.flag("new_axis", false)? { n.g.stack(axis, &parts) } else { n.g.concat(axis, &parts) }
    };
    "Optional" ["type"] => first(n);
    "OptionalHasElement" => n.g.scalar(DType::Bool, !matches!(first(n), Item::Nothing));
    "OptionalGetElement" => match first(n) {
        Item::Nothing => refuse!("the optional is empty"),
        item => item,
    };
}

fn first<'g>(n: &Node<'_, 'g>) -> Item<'g> {
    n.items().first().cloned().unwrap_or(Item::Nothing)
}

fn sequence<'g>(n: &Node<'_, 'g>) -> Check<Vec<Var<'g>>> {
    match first(n) {
        Item::Sequence(parts) => Ok(parts),
        _ => refuse!("it takes a sequence"),
    }
}

fn position<'g>(n: &Node<'_, 'g>, given: Var<'g>, len: usize, may_be_end: bool) -> Check<usize> {
    let given = n.value(given.cast(DType::I64))?.item::<i64>()?;
    let place = if given < 0 { given + len as i64 } else { given };
    ensure!(
        (0..len as i64 + i64::from(may_be_end)).contains(&place),
        "position {given} is out of range for {len} tensors"
    );
    Ok(place as usize)
}

fn split<'g>(n: &Node<'_, 'g>) -> Check<Vec<Var<'g>>> {
    let (x, axis, given) = (n.input(0)?, n.axis("axis", 0)?, n.optional(1)?);
    if let Some(lens) = given.filter(|lens| lens.rank() > 0) {
        return Ok(x.split(axis, n.sizes(lens)?));
    }
    let size = x.shape()[x.axis(axis)?].clone();
    let chunk = given.map_or(Ok(1.into()), |chunk| n.size(chunk))?;
    let count = usize::try_from(n.number((&size + &chunk - 1) / &chunk)?).unwrap_or(0);
    ensure!(count <= LONGEST, "a sequence holds at most {LONGEST} tensors");
    let parts = x.split(axis, chunks(&size, &chunk, count));
    let squeezed = given.is_none() && !n.flag("keepdims", true)?;
    Ok(parts.into_iter().map(|part| if squeezed { part.squeeze(axis) } else { part }).collect())
}

fn map<'g>(n: &Node<'_, 'g>) -> Check<Vec<Item<'g>>> {
    let mut outputs = vec![Vec::new(); n.output_count()];
    for index in 0..sequence(n)?.len() {
        let argument = |item: &Item<'g>| match item {
            Item::Sequence(parts) => parts.get(index).map_or(Item::Nothing, |&part| part.into()),
            other => other.clone(),
        };
        let results = n.subgraph("body", n.items().iter().map(argument).collect())?;
        for (output, result) in outputs.iter_mut().zip(results) {
            output.push(result.tensor()?);
        }
    }
    Ok(outputs.into_iter().map(Item::Sequence).collect())
}
