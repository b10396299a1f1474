//! Sorted sets as maps: the commands on single members.

mod query;
pub mod search;

use resp::Reply;
use smallvec::SmallVec;
use store::types::Score;
use store::types::geo::Point;
use store::types::sorted_set::{Scored, SortedSet, SortedSetRef};

use super::sorted_sets::{AddOptions, add_members};
use crate::handlers::prelude::*;
use services::words::Word;

declare! { Geo:
    /// Adds members at coordinates, or moves them.
    "geoadd" -5 [WRITE DENYOOM BRIEF] [UPDATE.at(1)] => Data(geoadd), element: Some(4);
    /// Returns the coordinates of members.
    "geopos" -2 [READONLY BRIEF] [READ.at(1)] => Data(geopos), element: Some(2);
    /// Returns the standard geohashes of members.
    "geohash" -2 [READONLY BRIEF] [READ.at(1)] => Data(geohash), element: Some(2);
    /// Returns the distance between two members.
    "geodist" -4 [READONLY BRIEF] [READ.at(1)] => Data(geodist), element: Some(2);
}

fn read_point(args: &mut Args) -> Result<Point> {
    let (longitude, latitude) = (args.double()?, args.double()?);
    Point::new(longitude, latitude)
        .ok_or_else(|| Error::text(format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}")))
}

/// In metres.
fn read_unit(args: &mut Args) -> Result<f64> {
    match &*Word::new(args.bytes()?) {
        b"M" => Ok(1.0),
        b"KM" => Ok(1000.0),
        b"FT" => Ok(0.3048),
        b"MI" => Ok(1609.34),
        _ => Err(Error::Message("unsupported unit provided. please use M, KM, FT, MI")),
    }
}

fn point_of(set: SortedSetRef, member: &[u8]) -> Option<Point> {
    set.score(member).map(|score| Point::from_score(score.get()))
}

fn write_point(reply: &mut Reply, point: Point) {
    reply.array(2);
    reply.double(point.longitude);
    reply.double(point.latitude);
}

/// With four decimals.
fn write_distance(reply: &mut Reply, distance: f64) {
    let scaled = (distance * 10_000.0).round_ties_even() as u64;
    let mut text = SmallVec::<[u8; 24]>::from_slice(itoa::Buffer::new().format(scaled / 10_000).as_bytes());
    text.push(b'.');
    text.extend([1000, 100, 10, 1].map(|place| b'0' + (scaled / place % 10) as u8));
    reply.bulk(text);
}

fn geoadd(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, options) =
        (args.key()?, AddOptions::read_among(AddOptions::NX | AddOptions::XX | AddOptions::CH, &mut args));
    if args.is_empty() || !args.len().is_multiple_of(3) || options.contains(AddOptions::NX | AddOptions::XX) {
        return Err(Error::Syntax);
    }
    let mut members = SmallVec::<[Scored; 4]>::new();
    while !args.is_empty() {
        let score = Score::new(read_point(&mut args)?.score()).ok_or(Error::NotFloat)?;
        members.push(Scored { score, member: args.bytes()? });
    }
    add_members(cx, key, options, &members)
}

fn geopos(cx: &mut Context, mut args: Args) -> Result<()> {
    let set = cx.keys.read::<SortedSet>(args.key()?)?.unwrap_or_default();
    cx.reply.array(args.len());
    for member in args {
        match point_of(set, member) {
            Some(point) => write_point(cx.reply, point),
            None => cx.reply.null_array(),
        }
    }
    Ok(())
}

fn geohash(cx: &mut Context, mut args: Args) -> Result<()> {
    let set = cx.keys.read::<SortedSet>(args.key()?)?.unwrap_or_default();
    cx.reply.array(args.len());
    args.for_each(|member| cx.reply.optional_bulk(point_of(set, member).map(Point::geohash)));
    Ok(())
}

fn geodist(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, from, to) = (args.key()?, args.bytes()?, args.bytes()?);
    let unit = if args.len() == 1 { read_unit(&mut args)? } else { 1.0 };
    args.finish()?;
    let set = cx.keys.read::<SortedSet>(key)?.unwrap_or_default();
    match point_of(set, from).zip(point_of(set, to)) {
        Some((from, to)) => write_distance(cx.reply, from.distance(to) / unit),
        None => cx.reply.null(),
    }
    Ok(())
}
