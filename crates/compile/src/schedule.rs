//! Steps over buffers: what the passes work on, and what a device turns into its tape.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use seafan_graph::{Node, Origin, State};
use seafan_tensor::{DType, Layout, Sizes, Tensor};

use crate::{Expr, Group, Store, View};

/// A function as a list of steps over buffers. It prints as a listing.
#[derive(Default)]
pub struct Schedule {
    /// All buffers. No step uses some of them.
    pub buffers: Vec<Buffer>,
    /// The steps, in order.
    pub steps: Vec<Step>,
}

/// A block of memory.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// Its size.
    pub bytes: usize,
    /// Where it is.
    pub home: Home,
}

/// Where a buffer is.
#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    /// In the arena, for as long as it is needed.
    Arena,
    /// It is this input of the function.
    Input(usize),
    /// It is this output of the function.
    Output(usize),
    /// It is a state's own memory.
    State(State),
    /// It holds a constant.
    Constant(Tensor),
    /// Nowhere: each element is its own position. Steps never see such a buffer.
    Positions,
}

/// One thing to do.
#[derive(Clone)]
pub struct Step {
    /// What.
    pub work: Work,
    /// The call in the user's program that it came from.
    pub origin: Arc<Origin>,
    /// A call on something that the work writes, which follows each part of that at once.
    pub sequel: Option<Box<Call>>,
}

/// The kinds of step.
#[derive(Clone)]
pub enum Work {
    /// Elementwise operations and reductions, in one loop.
    Group(Group),
    /// Copies the first view to the second, and leaves the rest of that buffer alone.
    Copy(View, View),
    /// Any other operation.
    Call(Call),
}

/// An operation with a kernel of its own.
#[derive(Clone)]
pub struct Call {
    /// The node. Its own list of operands means nothing here.
    pub node: Node,
    /// Its operands, laid out as the device demanded. A scatter's first is its result too.
    pub operands: Vec<View>,
    /// Its results, or `None` for those that nothing reads.
    pub results: Vec<Option<View>>,
    /// Whether it can fail.
    pub fallible: bool,
    /// A group to run on the result, as a matrix, while that is still in the cache.
    pub epilogue: Option<Group>,
    /// Whether anything but the epilogue may read the result as the kernel makes it.
    pub is_result_kept: bool,
}

impl Step {
    /// The step's fused group or epilogue.
    pub(crate) fn group(&self) -> Option<&Group> {
        match &self.work {
            Work::Group(group) => Some(group),
            Work::Call(call) => call.epilogue.as_ref(),
            Work::Copy(..) => None,
        }
    }

    /// What it reads and what it writes, outside its group.
    pub(crate) fn own_views(&self) -> (&[View], impl Iterator<Item = &View>) {
        let (reads, copied, results) = match &self.work {
            Work::Group(_) => (&[][..], None, &[][..]),
            Work::Copy(from, to) => (std::slice::from_ref(from), Some(to), &[][..]),
            Work::Call(call) => (&call.operands[..], None, &call.results[..]),
        };
        (reads, copied.into_iter().chain(results.iter().flatten()))
    }

    /// All that it reads.
    pub(crate) fn reads(&self) -> impl Iterator<Item = &View> {
        self.own_views().0.iter().chain(self.group().into_iter().flat_map(Group::loads))
    }

    /// All that it writes.
    pub fn writes(&self) -> impl Iterator<Item = &View> {
        let stores = self.group().into_iter().flat_map(|group| &group.stores);
        let last = self.sequel.iter().flat_map(|call| call.results.iter().flatten());
        self.own_views().1.chain(stores.map(|store| &store.view)).chain(last)
    }

    /// Changes which buffer each of its views is in.
    pub(crate) fn rename(&mut self, name: &dyn Fn(usize) -> usize) {
        let mut rename = |view: &mut View| view.buffer = name(view.buffer);
        match &mut self.work {
            Work::Group(group) => group.views_mut().for_each(rename),
            Work::Copy(from, to) => [from, to].into_iter().for_each(rename),
            Work::Call(Call { operands, results, epilogue, .. }) => {
                operands.iter_mut().chain(results.iter_mut().flatten()).for_each(&mut rename);
                epilogue.iter_mut().flat_map(Group::views_mut).for_each(rename);
            }
        }
    }

    /// Whether its group could write `store` over the buffer `old`: it reads each element of that
    /// only where it writes it.
    pub(crate) fn can_overwrite(&self, old: usize, store: &Store) -> bool {
        let aligned = |load: &View| {
            load.dtype.size() == store.view.dtype.size() && load.same_places(&store.view)
        };
        store.combine.is_none()
            && self.own_views().0.iter().all(|view| view.buffer != old)
            && self
                .group()
                .into_iter()
                .flat_map(Group::loads)
                .filter(|load| load.buffer == old)
                .all(aligned)
    }
}

impl Schedule {
    /// A new buffer, dense with its axes in `order`.
    pub(crate) fn allocate(
        &mut self,
        home: Home,
        dtype: DType,
        shape: &[usize],
        order: &[usize],
    ) -> View {
        let layout = Layout::dense(shape, order);
        self.buffers.push(Buffer { bytes: layout.len() * dtype.size(), home });
        View { buffer: self.buffers.len() - 1, dtype, layout }
    }

    /// A new row-major buffer for a tensor like `view`.
    pub(crate) fn allocate_like(&mut self, home: Home, view: &View) -> View {
        let View { dtype, layout: Layout { shape, .. }, .. } = view;
        self.allocate(home, *dtype, shape, &Sizes::from_iter(0..shape.len()))
    }

    /// Adds a step, unless all that it would write is empty.
    pub(crate) fn push(&mut self, work: Work, origin: &Arc<Origin>) {
        let step = Step { work, origin: origin.clone(), sequel: None };
        if step.writes().any(|view| !view.layout.is_empty()) {
            self.steps.push(step);
        }
    }

    /// Adds a step that copies one view to another.
    pub(crate) fn copy(&mut self, from: &View, to: &View, origin: &Arc<Origin>) {
        let work = match self.buffers[from.buffer].home {
            Home::Positions => Work::Group(Group::filling(to, Expr::Position(from.layout.clone()))),
            _ => Work::Copy(from.clone(), to.clone()),
        };
        self.push(work, origin);
    }

    /// The buffers that a step reads and writes, as in `in0 t2 -> t3`.
    pub fn traffic(&self, step: &Step) -> String {
        let list = |f: &mut dyn fmt::Write, views: &mut dyn Iterator<Item = &View>| {
            let mut seen = FxHashSet::default();
            for (index, view) in views.filter(|view| seen.insert(view.buffer)).enumerate() {
                f.write_str(if index == 0 { "" } else { " " })?;
                match &self.buffers[view.buffer].home {
                    Home::Input(index) => write!(f, "in{index}"),
                    Home::Output(index) => write!(f, "out{index}"),
                    Home::State(state) => write!(f, "`{}`", state.name()),
                    Home::Constant(_) => write!(f, "c{}", view.buffer),
                    Home::Arena | Home::Positions => write!(f, "t{}", view.buffer),
                }?;
            }
            fmt::Result::Ok(())
        };
        let mut text = String::with_capacity(32);
        list(&mut text, &mut step.reads()).expect("a string takes any text");
        text += " -> ";
        list(&mut text, &mut step.writes()).expect("a string takes any text");
        text
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for step in &self.steps {
            match &step.work {
                Work::Group(group) => write!(f, "fused {:?}: {group}", group.shape)?,
                Work::Copy(from, _) => write!(f, "copy {:?}", from.layout.shape)?,
                Work::Call(Call { node, epilogue: None, .. }) => write!(f, "{}", node.op.name())?,
                Work::Call(Call { node, epilogue: Some(group), .. }) => {
                    write!(f, "{}, then {group}", node.op.name())?
                }
            }
            writeln!(f, ": {}", self.traffic(step))?;
        }
        Ok(())
    }
}
