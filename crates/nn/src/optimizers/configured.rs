//! The options that every optimizer has.

use std::fmt;
use std::mem::discriminant;
use std::sync::Arc;

use seafan_graph::{Check, State, Var, ensure, refuse};

use super::{Optimizer, Schedule, Selection, Step, dot};
use crate::Entry;
use crate::checks::{not_negative, positive};

/// An optimizer with some of the options that all optimizers have.
///
/// ```
/// use seafan_nn::{AdamW, Optimizer, Schedule, Selection};
///
/// let optimizer = AdamW::new(1e-3)
///     .weight_decay(0.1)
///     .no_decay(Selection::biases_and_norms())
///     .clip_norm(1.0)
///     .accumulate(4)
///     .schedule(Schedule::cosine(900).after_warm_up(100));
/// ```
///
/// The order of these calls never matters. A step freezes, accumulates, adds the penalties, clips
/// by value, clips by norm, and then hands each parameter to its group or to the optimizer itself.
/// To give an option that has one value twice is an error. The optimizer's own options come first:
///
/// ```compile_fail,E0599
/// use seafan_nn::{Adam, Optimizer};
/// let optimizer = Adam::new(1e-3).clip_norm(1.0).betas(0.9, 0.95);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Configured {
    rule: Arc<dyn Optimizer>,
    settings: Vec<Setting>,
}

#[derive(Clone, Debug)]
pub(super) enum Setting {
    Name(String),
    L1Penalty(f64),
    L2Penalty(f64),
    ClipValue(f64),
    ClipNorm(f64),
    Accumulate(usize),
    Schedule(Schedule),
    Freeze(Selection),
    Sparse(Selection),
    NoDecay(Selection),
    ScaleRate(Selection, f64),
    Group(Selection, Configured),
}

impl Configured {
    /// Any optimizer as this one type, for a program that chooses among them at run time.
    pub fn new(optimizer: impl Optimizer + 'static) -> Configured {
        match optimizer.as_configured() {
            Some(configured) => configured.clone(),
            None => Configured { rule: Arc::new(optimizer), settings: Vec::new() },
        }
    }

    pub(super) fn with(mut self, setting: Setting) -> Configured {
        self.settings.push(setting);
        self
    }

    /// The next values of the parameters and their moments.
    fn descend<'g>(&self, mut steps: Vec<Step<'_, 'g>>) -> Check<Vec<(State, Var<'g>)>> {
        let Some(taken) = steps.first().map(|step| step.count - 1) else { return Ok(Vec::new()) };
        let factor = scheduled(&self.settings, steps[0].rate.full_like(1), taken)?;
        steps.iter_mut().for_each(|step| step.rate = step.rate * factor);
        let mut in_order: Vec<_> = self.settings.iter().collect();
        in_order.sort_by_key(|setting| setting.stage());
        in_order.iter().for_each(|setting| setting.adjust(&mut steps));

        let mut changes = Vec::new();
        for (selection, group) in groups(&self.settings) {
            let ratio = group.initial_rate() / self.initial_rate();
            let members = steps.extract_if(.., |step| selection.contains(&step.parameter));
            let mut members: Vec<_> = members.collect();
            members.iter_mut().for_each(|step| step.rate = step.rate * ratio);
            changes.extend(group.descend(members)?);
        }
        changes.extend(follow(&*self.rule, steps)?);
        Ok(changes)
    }
}

impl Optimizer for Configured {
    fn name(&self) -> &str {
        let given = self.settings.iter().find_map(|setting| match setting {
            Setting::Name(name) => Some(&**name),
            _ => None,
        });
        given.unwrap_or(self.rule.name())
    }

    fn initial_rate(&self) -> f64 {
        self.rule.initial_rate()
    }

    fn check(&self) -> Check<()> {
        self.rule.check()?;
        for (index, setting) in self.settings.iter().enumerate() {
            setting.check()?;
            let same = |other: &Setting| discriminant(other) == discriminant(setting);
            if let Some(option) = setting.sole_option() {
                ensure!(!self.settings[..index].iter().any(same), "`{option}` is given twice");
            }
        }
        ensure!(
            groups(&self.settings).next().is_none() || self.initial_rate() > 0.0,
            "the rates of groups follow this optimizer's, so it can't be 0: use `freeze`"
        );
        Ok(())
    }

    fn rests_without_gradient(&self) -> bool {
        let is_penalty =
            |own: &Setting| matches!(own, Setting::L1Penalty(_) | Setting::L2Penalty(_));
        self.rule.rests_without_gradient()
            && !self.settings.iter().any(is_penalty)
            && groups(&self.settings).all(|(_, group)| group.rests_without_gradient())
    }

    fn update<'g>(&self, _: &mut Step<'_, 'g>) -> Check<Var<'g>> {
        refuse!("an optimizer with options can't be part of another: give them to the outer one")
    }

    fn as_configured(&self) -> Option<&Configured> {
        Some(self)
    }
}

impl fmt::Debug for Configured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(self.rule.name()).field(&self.initial_rate()).field(&self.settings).finish()
    }
}

impl Setting {
    pub fn batches(&self) -> Option<usize> {
        if let Setting::Accumulate(batches) = self { Some(*batches) } else { None }
    }

    /// Its method, if that may be called only once.
    fn sole_option(&self) -> Option<&'static str> {
        Some(match self {
            Setting::Name(_) => "named",
            Setting::L1Penalty(_) => "l1_penalty",
            Setting::L2Penalty(_) => "l2_penalty",
            Setting::ClipValue(_) => "clip_value",
            Setting::ClipNorm(_) => "clip_norm",
            Setting::Accumulate(_) => "accumulate",
            _ => return None,
        })
    }

    fn check(&self) -> Check<()> {
        match self {
            Setting::L1Penalty(own) | Setting::L2Penalty(own) => not_negative("penalty", *own),
            Setting::ClipValue(own) | Setting::ClipNorm(own) => positive("limit to clip at", *own),
            Setting::Accumulate(0) => refuse!("it must accumulate at least 1 batch"),
            Setting::ScaleRate(_, factor) => not_negative("factor of a rate", *factor),
            Setting::Group(_, group) => {
                let mut options = group.settings.iter().filter_map(Setting::sole_option);
                if let Some(option) = options.find(|own| matches!(*own, "named" | "accumulate")) {
                    refuse!("`{option}` is for the whole optimizer, and not for a group");
                }
                not_negative("learning rate", group.initial_rate()).and(group.check())
            }
            _ => Ok(()),
        }
    }

    /// When [`Setting::adjust`] takes its turn.
    fn stage(&self) -> u8 {
        match self {
            Setting::L1Penalty(_) => 1,
            Setting::L2Penalty(_) => 2,
            Setting::ClipValue(_) => 3,
            Setting::ClipNorm(_) => 4,
            _ => 0,
        }
    }

    fn adjust(&self, steps: &mut [Step<'_, '_>]) {
        if let Setting::ClipNorm(limit) = *self {
            let norm = dot(steps.iter().map(|step| (step.gradient, step.gradient))).sqrt();
            let factor = (limit / (norm + 1e-6)).minimum(1);
            steps.iter_mut().for_each(|step| step.gradient = step.gradient * step.cast(factor));
        }
        for step in steps {
            match self {
                Setting::NoDecay(spared) if spared.contains(&step.parameter) => step.decays = false,
                Setting::ScaleRate(scaled, factor) if scaled.contains(&step.parameter) => {
                    step.rate = step.rate * *factor
                }
                Setting::L1Penalty(strength) if step.decays => {
                    step.gradient = step.gradient + step.value.sign() * *strength
                }
                Setting::L2Penalty(strength) => step.gradient = step.decayed_gradient(*strength),
                Setting::ClipValue(limit) => step.gradient = step.gradient.clamp(-limit, *limit),
                _ => {}
            }
        }
    }
}

pub(super) fn settings(optimizer: &(impl Optimizer + ?Sized)) -> &[Setting] {
    optimizer.as_configured().map_or(&[], |configured| &configured.settings)
}

fn groups(settings: &[Setting]) -> impl Iterator<Item = (&Selection, &Configured)> {
    settings.iter().filter_map(|setting| match setting {
        Setting::Group(selection, group) => Some((selection, group)),
        _ => None,
    })
}

/// `rate` times each schedule's factor, once so many steps are `taken`.
pub(super) fn scheduled<'g>(settings: &[Setting], rate: Var<'g>, taken: Var<'g>) -> Check<Var<'g>> {
    settings.iter().try_fold(rate, |rate, setting| match setting {
        Setting::Schedule(schedule) => Ok(rate * schedule.factor(taken)?),
        _ => Ok(rate),
    })
}

pub(super) fn freezes(settings: &[Setting], parameter: &Entry) -> bool {
    any_for(
        settings,
        parameter,
        &|own| matches!(own, Setting::Freeze(own) if own.contains(parameter)),
    )
}

pub(super) fn is_sparse(settings: &[Setting], parameter: &Entry) -> bool {
    any_for(
        settings,
        parameter,
        &|own| matches!(own, Setting::Sparse(own) if own.contains(parameter)),
    )
}

/// Whether a setting passes `test`, here or in the parameter's group.
fn any_for(settings: &[Setting], parameter: &Entry, test: &dyn Fn(&Setting) -> bool) -> bool {
    let mut own = groups(settings).filter(|(members, _)| members.contains(parameter));
    settings.iter().any(test) || own.any(|(_, group)| any_for(&group.settings, parameter, test))
}

/// A selection of nothing is a mistyped name, and groups that overlap would depend on their order.
pub(super) fn check_selections(settings: &[Setting], entries: &[Entry]) -> Check<()> {
    let parameters = || entries.iter().filter(|own| own.is_parameter());
    for setting in settings {
        use Setting::{Freeze, Group, NoDecay, ScaleRate, Sparse};
        if let Freeze(own) | Sparse(own) | NoDecay(own) | ScaleRate(own, _) | Group(own, _) =
            setting
        {
            let members: Vec<_> =
                parameters().filter(|entry| own.contains(entry)).cloned().collect();
            let examples: Vec<_> = parameters().take(6).map(|entry| &entry.name).collect();
            ensure!(!members.is_empty(), "{own} selects no parameter. The first are {examples:?}");
            if let Group(_, group) = setting {
                check_selections(&group.settings, &members)?;
            }
        }
    }
    for parameter in parameters() {
        let mut holders = groups(settings).filter(|(own, _)| own.contains(parameter));
        if let (Some((first, _)), Some((second, _))) = (holders.next(), holders.next()) {
            refuse!("`{}` is in two groups: {first}, and {second}", parameter.name);
        }
    }
    Ok(())
}

/// The next values of the parameters and their moments, under any options that `optimizer` has.
pub(super) fn descend<'g>(
    optimizer: &(impl Optimizer + ?Sized),
    steps: Vec<Step<'_, 'g>>,
) -> Check<Vec<(State, Var<'g>)>> {
    match optimizer.as_configured() {
        Some(configured) => configured.descend(steps),
        None => follow(optimizer, steps),
    }
}

/// The same for a plain rule.
fn follow<'g>(
    rule: &(impl Optimizer + ?Sized),
    mut steps: Vec<Step<'_, 'g>>,
) -> Check<Vec<(State, Var<'g>)>> {
    if !steps.is_empty() {
        rule.prepare(&mut steps)?;
    }
    let mut changes = Vec::new();
    for mut step in steps {
        let next = rule.update(&mut step)?;
        changes.extend(step.changes(next));
    }
    Ok(changes)
}
