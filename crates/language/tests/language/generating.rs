//! The generator, against greedy decoding of the definition.

use seafan_graph::{Cancel, Device, ErrorKind, Result};
use seafan_language::{End, Piece, Sampler};

use crate::fixture::{END, Small, small};
use crate::{assert_fails, cpu, load, tokens};

fn greedy(own: &Small, prompt: &[u32], count: usize) -> Vec<u32> {
    let mut text = prompt.to_vec();
    while text.len() < prompt.len() + count && text.last() != Some(&END) {
        let logits = own.logits(&text).pop().unwrap();
        text.push(
            (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap() as u32
        );
    }
    text.split_off(prompt.len())
}

#[test]
fn rows_join_and_leave_and_each_gets_its_own_text() -> Result<()> {
    let own = small("mistral", 32);
    let ((model, _folder), prompts) = (load(&own), [tokens(5, 0), tokens(11, 1), tokens(1, 2)]);
    let (model, sampler) = (model?, Sampler::default().max_tokens(12));
    let mut generator = model.generator(cpu())?;
    let mut rows = vec![generator.join(&prompts[0], &sampler)?];
    let mut pieces = generator.by_ref().take(3).collect::<Result<Vec<_>>>()?;
    let leaving = generator.join(&tokens(3, 9), &sampler)?;
    rows.extend([generator.join(&prompts[1], &sampler)?, generator.join(&prompts[2], &sampler)?]);
    pieces.extend(generator.by_ref().take(5).collect::<Result<Vec<_>>>()?);
    generator.leave(leaving);
    pieces.extend(generator.collect::<Result<Vec<_>>>()?);
    assert!(pieces.iter().filter(|own| own.row == leaving).count() < 3);
    for (row, prompt) in rows.into_iter().zip(prompts) {
        let (found, wanted) =
            (Vec::from_iter(pieces.iter().filter(|own| own.row == row)), greedy(&own, &prompt, 12));
        assert_eq!(Vec::from_iter(found.iter().map(|own| own.token)), wanted);
        assert_eq!(
            String::from_iter(found.iter().map(|own| &*own.text)),
            model.tokenizer()?.decode(&wanted)?
        );
        assert_eq!(found.iter().position(|own| own.end.is_some()), Some(wanted.len() - 1));
    }
    Ok(())
}

#[test]
fn a_later_prompt_keeps_the_start_that_it_shares() -> Result<()> {
    let (own, sampler) = (small("llama", 32), Sampler::default().max_tokens(4));
    let ((model, _folder), first) = (load(&own), tokens(9, 0));
    let mut generator = model?.generator(cpu())?;
    generator.generate(&first, &sampler)?.try_for_each(|own| own.map(drop))?;
    for (second, kept) in [([&first[..6], &[1, 2, 3]].concat(), 6), (first[..4].to_vec(), 3)] {
        assert_eq!(generator.generate(&second, &sampler)?.cache().tokens(0), &first[..kept]);
        assert_eq!(
            generator.by_ref().map(|own| Ok(own?.token)).collect::<Result<Vec<_>>>()?,
            greedy(&own, &second, 4)
        );
    }
    Ok(())
}

#[test]
fn a_seed_repeats_and_a_text_ends_where_it_should() -> Result<()> {
    let (model, _folder) = load(&small("llama", 32));
    let (mut generator, warm) =
        (model?.generator(cpu())?, Sampler::default().temperature(1.0).max_tokens(30));
    let mut run = |prompt: &[u32], sampler: Sampler| {
        let pieces = generator.generate(prompt, &sampler)?.collect::<Result<Vec<Piece>>>()?;
        Result::<_>::Ok((
            String::from_iter(pieces.iter().map(|own| &*own.text)),
            pieces.last().and_then(|own| own.end),
        ))
    };
    let (text, end) = run(&[5], warm.clone().seed(1))?;
    assert_eq!((run(&[5], warm.clone().seed(1))?, end), ((text.clone(), end), Some(End::Length)));
    assert_ne!(run(&[5], warm.clone().seed(2))?.0, text);
    let stop = String::from_iter(text.chars().skip(8).take(3));
    assert_eq!(
        run(&[5], warm.clone().seed(1).stop(&stop))?,
        (text[..text.find(&stop).unwrap()].into(), Some(End::Stop))
    );
    assert_eq!(run(&tokens(699, 0), warm.clone().seed(1))?.1, Some(End::Context));
    assert_fails(run(&tokens(701, 0), warm.clone()), "the prompt has 701 tokens");
    assert_fails(run(&[5], warm.top_p(1.5)), "from 0 to 1");
    Ok(())
}

#[test]
fn a_generator_obeys_its_devices_signal() -> Result<()> {
    let ((model, _folder), cancel) = (load(&small("llama", 32)), Cancel::default());
    let mut generator = model?.generator(cpu().cancel_on(&cancel))?;
    generator.generate(&tokens(3, 0), &Sampler::default())?;
    cancel.cancel();
    assert_eq!(generator.next().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    Ok(())
}
