//! What a library's functions can get at, beyond their arguments and the globals, once its own code has run.

use ahash::{AHashMap, AHashSet};

use crate::source::Findings;
use crate::vm::{Kept, Kind, Place, Slot, Stack};

pub struct Survey {
    /// Whether a call could leave something behind for the next: in a table, or in a variable that it assigns to.
    pub keeps_state: bool,
    /// For each callback, whether it reaches no key but those that it is given.
    pub confined: Vec<bool>,
}

/// `main` is the library's own code, and `findings` are those of its source.
pub fn survey(stack: &mut Stack, main: Kept, callbacks: &[Kept], findings: Option<&[Findings]>) -> Survey {
    let top = stack.top();
    stack.push_kept(main);
    let source = Source { places: stack.places(top + 1), findings: findings.unwrap_or_default() };
    stack.truncate(top);
    let all = source.explore(stack, callbacks);
    let mut entry = |&callback: &Kept| {
        stack.push_kept(callback);
        let found = source.find(stack, top + 1);
        stack.truncate(top);
        let (place, findings) = found?;
        // Only an outermost function was judged with its first parameter as its keys.
        let is_confined = if place.is_inside { findings.reaches_no_key() } else { findings.keeps_to_its_keys() };
        let has_safe_helpers = all.is_harmless || (!all.keeps_state && source.explore(stack, &[callback]).is_harmless);
        (is_confined && has_safe_helpers && !(all.keeps_state && findings.may_leave_keys_behind())).then_some(())
    };
    let mut confined: Vec<_> = callbacks.iter().map(|callback| entry(callback).is_some()).collect();
    // Through shared state, any function could hand another a way to other keys.
    if all.keeps_state && confined.contains(&false) {
        confined.fill(false);
    }
    Survey { keeps_state: all.keeps_state, confined }
}

struct Source<'a> {
    places: AHashMap<usize, Place>,
    findings: &'a [Findings],
}

struct Surroundings {
    keeps_state: bool,
    /// None of the functions there reaches any key.
    is_harmless: bool,
}

impl Source<'_> {
    fn find(&self, stack: &Stack, function: Slot) -> Option<(Place, Findings)> {
        let place = *self.places.get(&stack.code(function)?)?;
        Some((place, *self.findings.get(place.outermost)?))
    }

    /// Visits all that `callbacks` refer to. They count among that only if something refers to them.
    fn explore(&self, stack: &mut Stack, callbacks: &[Kept]) -> Surroundings {
        let mut found = Surroundings { keeps_state: false, is_harmless: true };
        let (queue, mut len, mut seen) = (stack.push_table(callbacks.len()), 0, AHashSet::new());
        for &callback in callbacks {
            len += 1;
            stack.push_kept(callback);
            stack.set_element(queue, len);
        }
        let (object, mut visited) = (queue + 1, 0);
        while visited < len {
            visited += 1;
            let kind = stack.push_element(queue, visited);
            let mut enqueue_pushed = |stack: &mut Stack| {
                for slot in object + 1..=stack.top() {
                    if matches!(stack.kind(slot), Kind::Table | Kind::Function) && seen.insert(stack.address(slot)) {
                        len += 1;
                        stack.push_copy(slot);
                        stack.set_element(queue, len);
                    }
                }
                stack.truncate(object);
            };
            if kind == Kind::Function {
                // The functions in C that a library's own code can get at send no commands.
                let is_judged = visited > callbacks.len() && stack.code(object).is_some();
                found.is_harmless &= !is_judged || self.find(stack, object).is_some_and(|(_, it)| it.reaches_no_key());
                found.keeps_state |=
                    (0..u8::MAX).map_while(|index| stack.push_upvalue(object, index)).fold(false, |any, it| any | it);
                enqueue_pushed(stack);
            } else if !stack.is_read_only(object) {
                found.keeps_state = true;
                let mut cursor = 0;
                while let Some(next) = stack.push_entry(object, cursor) {
                    enqueue_pushed(stack);
                    cursor = next;
                }
            }
            stack.truncate(queue);
        }
        stack.truncate(queue - 1);
        found
    }
}
