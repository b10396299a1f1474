use std::collections::VecDeque;

use ebbcache_store::types::list::{Builder, Element, End, Limits, List};
use ebbcache_store::types::{Type, encoding};
use ebbcache_store::{Db, KeyHasher, Kind, Payload, Record, Slot, Store, UnixMillis};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::heap;

type Model = VecDeque<Vec<u8>>;

fn store_with_list() -> (Store, ebbcache_store::Location) {
    let hasher = KeyHasher::new([1, 2, 3, 4]);
    let mut store = Store::new(1, hasher.clone(), 0, UnixMillis(0));
    let at = store.insert(Db(0), hasher.hash(b"list"), b"list", Record::new(Kind::List, Payload::EMPTY));
    (store, at)
}

fn random_element(rng: &mut SmallRng) -> Vec<u8> {
    match rng.random_range(0..100) {
        0 => vec![b'x'; [94, 95, 255, 256, 8191, 8192, 20_000][rng.random_range(0..7)]],
        1..5 => ["", "-0", "007", "+1", "-9223372036854775808", "9223372036854775808"][rng.random_range(0..6)].into(),
        5..20 => (rng.random::<i64>() >> rng.random_range(0..64)).to_string().into(),
        20..60 => rng.random_range(0..3).to_string().into(),
        _ => (0..rng.random_range(0..120)).map(|_| rng.random()).collect(),
    }
}

fn random_step(slot: &mut Slot, model: &mut Model, rng: &mut SmallRng, limits: Limits, growing: bool) {
    let (element, index) = (random_element(rng), rng.random_range(0..=model.len()));
    let end = if rng.random() { End::Front } else { End::Back };
    match rng.random_range(if growing { 0..20 } else { 14..24 }) {
        0..8 | 14 => {
            List::push(slot, end, &element, limits);
            model.insert(if end == End::Front { 0 } else { model.len() }, element);
        }
        8..16 => {
            List::insert(slot, index, &element, limits);
            model.insert(index, element);
        }
        16..18 if index < model.len() => {
            List::set(slot, index, &element, limits);
            model[index] = element;
        }
        18 | 20 => {
            let most = if rng.random_ratio(1, 10) { usize::MAX } else { rng.random_range(1..4) };
            let mut copies: Vec<_> = (0..model.len()).filter(|&index| model[index] == element).collect();
            copies.drain(if end == End::Back {
                most.min(copies.len())..copies.len()
            } else {
                0..copies.len().saturating_sub(most)
            });
            assert_eq!(List::remove_copies(slot, &element, end, most, limits), copies.len());
            copies.iter().rev().for_each(|&index| drop(model.remove(index)));
        }
        _ => {
            let count = rng.random_range(0..if growing { 3 } else { 8 }).min(model.len());
            List::remove_end(slot, end, count, limits);
            model.drain(if end == End::Front { 0..count } else { model.len() - count..model.len() });
        }
    }
}

fn check(slot: &Slot, model: &Model, index: usize, reach: usize) {
    let list = List::view(slot.value());
    assert_eq!((list.len(), slot.is_empty()), (model.len(), model.is_empty()));
    let expected = |text| Element::new(Vec::as_slice(text));
    assert_eq!(list.get(index).map(|it| it.with_text(<[u8]>::to_vec)).as_deref(), model.get(index).map(Vec::as_slice));
    assert!(list.iter_from(index, End::Back).take(reach).eq(model.range(index..).map(expected).take(reach)));
    assert!(list.iter_from(index, End::Front).take(reach).eq(model.range(..index).rev().map(expected).take(reach)));
}

#[test]
fn behaves_like_a_deque() {
    for (seed, setting) in [-5, -2, -1, 0, 2, 5, 16, 128].into_iter().enumerate() {
        let (mut rng, limits) = (SmallRng::seed_from_u64(seed as u64), Limits::new(setting));
        let ((mut store, at), mut model) = (store_with_list(), Model::new());
        let mut slot = store.slot(at);
        for step in 0..15_000 {
            random_step(&mut slot, &mut model, &mut rng, limits, step % 6000 < 3000);
            let reach = if step % 50 == 0 { usize::MAX } else { 3 };
            check(&slot, &model, rng.random_range(0..=model.len()), reach);
        }
        let at = slot.location();
        drop(slot);
        while store.defragment_heap() {}
        check(&store.slot(at), &model, 0, usize::MAX);
        let Payload::Object(object) = store.take(at).payload else { panic!("the list should have grown") };
        heap::free_and_audit(object.duplicate());
        heap::free_and_audit(object);
    }
}

#[test]
fn stretches_of_one_length_are_built_indexed_and_searched() {
    let mut rng = SmallRng::seed_from_u64(0);
    for setting in [-1, 100, -2] {
        let mut model = Model::new();
        while model.len() < 3000 {
            let (len, alphabet) = (rng.random_range(0..5) * 3, [b"ab", b"12"][rng.random_range(0..2)]);
            for _ in 0..rng.random_range(1..40) {
                model.push_back((0..len).map(|_| alphabet[rng.random_range(0..2)]).collect());
            }
        }
        let prefixed: Vec<u8> = model.iter().flat_map(|text| [&[text.len() as u8], &text[..]].concat()).collect();
        let (mut builder, mut rest) = (Builder::new(Limits::new(setting)), &prefixed[..]);
        while let [len, after @ ..] = rest {
            builder.push(&after[..usize::from(*len)]);
            rest = &after[usize::from(*len)..];
            rest = &rest[builder.push_prefixed(rest, 9, 50).1..];
        }
        let (mut store, at) = store_with_list();
        let mut slot = store.slot(at);
        slot.set_payload(builder.finish().unwrap());
        for (index, text) in model.iter().enumerate() {
            check(&slot, &model, index, 2);
            let (start, most) = (rng.random_range(0..=model.len()), rng.random_range(0..4000));
            let find = |toward| List::view(slot.value()).iter_from(start, toward).find_copy(Element::new(text), most);
            assert_eq!(find(End::Back), model.range(start..).take(most).position(|other| other == text));
            assert_eq!(find(End::Front), model.range(..start).rev().take(most).position(|other| other == text));
        }
    }
}

#[test]
fn is_packed_up_to_the_limit_and_again_at_half_of_it() {
    let ((mut store, at), limits) = (store_with_list(), Limits::new(8));
    let mut slot = store.slot(at);
    for len in 1..=9 {
        List::push(&mut slot, End::Back, b"element", limits);
        assert_eq!(encoding(&slot.entry(), 0), if len <= 8 { "listpack" } else { "quicklist" });
    }
    for len in (1..9).rev() {
        List::remove_end(&mut slot, End::Back, 1, limits);
        assert_eq!(encoding(&slot.entry(), 0), if len <= 4 { "listpack" } else { "quicklist" });
    }
}

#[test]
fn a_long_list_costs_about_a_byte_an_element_and_is_handled_in_slices() {
    let mut builder = Builder::new(Limits::new(-2));
    (0..300_000).for_each(|_| builder.push(b"0123456789abcdef"));
    let Some(Payload::Object(mut object)) = builder.finish() else { panic!("the list should be large") };
    assert!(object.heap_bytes() < 300_000 * 172 / 10, "{}", object.heap_bytes());
    assert!(heap::defragment(&mut *object) > 30);
    assert!(heap::free_and_audit(object) > 1);
}
