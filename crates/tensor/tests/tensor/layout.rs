//! Layouts against brute force, on seeded random cases.

use fastrand::Rng;
use seafan_tensor::Layout;

fn for_random_layouts(mut check: impl FnMut(&Layout, &mut Rng)) {
    let mut random = Rng::with_seed(2);
    for _ in 0..5000 {
        let rank = random.usize(..5);
        let size = |_| random.choice([0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 6]).unwrap();
        let shape: Vec<usize> = (0..rank).map(size).collect();
        // Runs of axes that step as one are the interesting case, so start from a dense layout.
        let mut layout = Layout { offset: 10_000, ..Layout::contiguous(&shape) };
        let scale = random.choice([1, 1, -1, 2]).unwrap();
        for stride in &mut layout.strides {
            *stride = if random.u8(..4) == 0 { random.isize(-9..10) } else { *stride * scale };
        }
        check(&layout, &mut random);
    }
}

/// Every index, in row-major order.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |indices, &size| {
        indices.iter().flat_map(|index| (0..size).map(|i| [index, &[i][..]].concat())).collect()
    })
}

fn position(layout: &Layout, index: &[usize]) -> usize {
    let steps = index.iter().zip(&layout.strides).map(|(&i, stride)| i as isize * stride);
    (layout.offset as isize + steps.sum::<isize>()) as usize
}

fn positions(layout: &Layout) -> Vec<usize> {
    indices(&layout.shape).iter().map(|index| position(layout, index)).collect()
}

/// Each element of `derived` is the element of `layout` whose index `source` gives.
fn assert_maps(derived: &Layout, layout: &Layout, source: impl Fn(Vec<usize>) -> Vec<usize>) {
    let expected = indices(&derived.shape).into_iter().map(|i| position(layout, &source(i)));
    assert!(derived.positions().eq(expected), "{derived:?} from {layout:?}");
}

#[test]
fn positions_span_and_contiguity() {
    for_random_layouts(|layout, _| {
        let all = positions(layout);
        assert_eq!(Vec::from_iter(layout.positions()), all);
        assert_eq!((layout.len(), layout.is_empty()), (all.len(), all.is_empty()));
        let ends = all.iter().min().zip(all.iter().max());
        assert_eq!(layout.span(), Some(ends.map_or(0..0, |(&low, &high)| low..high + 1)));
        assert_eq!(layout.is_contiguous(), all.windows(2).all(|pair| pair[1] == pair[0] + 1));
    });
}

#[test]
fn permuted_and_dense() {
    for_random_layouts(|layout, random| {
        let mut axes = Vec::from_iter(0..layout.shape.len());
        random.shuffle(&mut axes);
        let permuted = layout.permuted(&axes);
        assert!(permuted.shape.iter().eq(axes.iter().map(|&axis| &layout.shape[axis])));
        assert_maps(&permuted, layout, |index| {
            let mut source = index.clone();
            axes.iter().zip(index).for_each(|(&axis, i)| source[axis] = i);
            source
        });
        assert_eq!(layout.is_dense_in(&axes), permuted.is_contiguous());
        let dense = Layout::dense(&layout.shape, &axes);
        assert!(dense.permuted(&axes).positions().eq(0..layout.len()));
    });
}

#[test]
fn sliced() {
    for_random_layouts(|layout, random| {
        let Some(axis) = random.choice(0..layout.shape.len()) else { return };
        let size = layout.shape[axis];
        let (start, step) = (random.usize(..=size), random.choice([-3, -1, 1, 2]).unwrap());
        let walk = (0..).map(|i| start.wrapping_add_signed(i * step));
        let kept: Vec<_> = walk.take_while(|&i| i < size).take(random.usize(..7)).collect();
        let sliced = layout.sliced(axis, start, kept.len(), step);
        assert_eq!(sliced.shape[axis], kept.len());
        assert_maps(&sliced, layout, |mut index| {
            index[axis] = kept[index[axis]];
            index
        });
    });
}

#[test]
fn broadcast() {
    for_random_layouts(|layout, random| {
        let added = random.usize(..2);
        let sizes = std::iter::repeat_n(&1, added).chain(&layout.shape);
        let shape: Vec<_> = sizes.map(|&n| if n == 1 { random.usize(..4) } else { n }).collect();
        let broadcast = layout.broadcast(&shape);
        assert_eq!(broadcast.shape[..], shape);
        assert_maps(&broadcast, layout, |index| {
            index[added..].iter().zip(&layout.shape).map(|(i, size)| i % size).collect()
        });
    });
}

#[test]
fn reshaped_exists_exactly_when_strides_can_express_it() {
    let mut outcomes = [0; 2];
    for_random_layouts(|layout, random| {
        let mut shape = vec![layout.len()];
        for _ in 0..random.usize(..6) {
            let factor = random.usize(1..5);
            if shape[0] % factor == 0 {
                shape[0] /= factor;
                shape.push(factor);
            }
        }
        random.shuffle(&mut shape);
        // The only strides that could work are the first step along each axis.
        let all = positions(layout);
        let mut guess = Layout { offset: layout.offset, ..Layout::contiguous(&shape) };
        for stride in &mut guess.strides {
            *stride = all.get(*stride as usize).map_or(0, |&at| at as isize - all[0] as isize);
        }
        let expected = (positions(&guess) == all).then_some((&shape[..], all));
        outcomes[usize::from(expected.is_some())] += 1;
        let reshaped = layout.reshaped(&shape);
        let actual = reshaped.as_ref().map(|layout| (&layout.shape[..], positions(layout)));
        assert_eq!(actual, expected, "{layout:?} as {shape:?}");
    });
    assert!(outcomes.iter().all(|&count| count > 200), "{outcomes:?}");
}

#[test]
fn reshaped_needs_the_same_count() {
    for shape in [&[0][..], &[3], &[12], &[usize::MAX, 2]] {
        assert_eq!(Layout::contiguous(&[2, 3]).reshaped(shape), None);
    }
    assert_eq!(Layout::contiguous(&[0]).reshaped(&[1]), None);
}
