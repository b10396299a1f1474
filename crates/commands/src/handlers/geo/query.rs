//! The arguments of the commands that search a map.

use resp::number::parse_double;
use store::types::geo::{Area, Point, Shape};
use store::types::sorted_set::SortedSetRef;

use super::{point_of, read_point, read_unit};
use crate::handlers::prelude::*;

#[derive(Clone, Copy)]
pub enum Syntax<'a> {
    /// GEORADIUS and its kin, where the centre and the radius come first.
    Radius { by_member: bool, may_store: bool },
    /// GEOSEARCH, or GEOSEARCHSTORE with its target.
    Search(Option<Key<'a>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Nearest,
    Furthest,
}

#[derive(Clone, Copy)]
enum Centre {
    Given(Point),
    /// `None` if the key does not exist.
    Member(Option<Point>),
}

#[derive(Default)]
pub struct Query<'a> {
    centre: Option<Centre>,
    shape: Option<Shape>,
    /// In metres.
    pub unit: f64,
    pub order: Option<Order>,
    pub count: Option<usize>,
    /// The first `count` members that are found will do.
    pub any: bool,
    pub with_distance: bool,
    pub with_hash: bool,
    pub with_point: bool,
    pub target: Option<Key<'a>>,
    pub stores_distance: bool,
}

impl<'a> Query<'a> {
    pub fn read(syntax: Syntax<'a>, set: Option<SortedSetRef>, mut args: Args<'a>) -> Result<Self> {
        let mut query = Self::default();
        match syntax {
            Syntax::Search(target) => query.target = target,
            // Redis looks at neither the member nor the radius if the key is missing.
            Syntax::Radius { by_member: true, .. } if set.is_none() => _ = args.split(3)?,
            Syntax::Radius { by_member, .. } => {
                query.centre =
                    Some(if by_member { member(set, &mut args)? } else { Centre::Given(read_point(&mut args)?) });
                query.read_circle(&mut args)?;
            }
        }
        query.read_options(syntax, set, args)?;
        query.check(syntax)?;
        if query.count.is_some() && !query.any {
            query.order.get_or_insert(Order::Nearest);
        }
        Ok(query)
    }

    /// `None` if the centre is a member of a key that does not exist.
    pub fn area(&self) -> Option<Area> {
        let (Centre::Given(centre) | Centre::Member(Some(centre))) = self.centre? else { return None };
        Some(Area { centre, shape: self.shape? })
    }

    /// How many things are to be told of each member, beyond its name.
    pub fn details(&self) -> usize {
        usize::from(self.with_distance) + usize::from(self.with_hash) + usize::from(self.with_point)
    }

    fn read_options(&mut self, syntax: Syntax, set: Option<SortedSetRef>, mut args: Args<'a>) -> Result<()> {
        while let Some(word) = args.option() {
            match (&*word, args.len(), syntax) {
                (b"WITHDIST", ..) => self.with_distance = true,
                (b"WITHHASH", ..) => self.with_hash = true,
                (b"WITHCOORD", ..) => self.with_point = true,
                (b"ANY", ..) => self.any = true,
                (b"ASC", ..) => self.order = Some(Order::Nearest),
                (b"DESC", ..) => self.order = Some(Order::Furthest),
                (b"COUNT", ..) => match args.integer()? {
                    count @ 1.. => self.count = Some(count as usize),
                    _ => return Err(Error::Message("COUNT must be > 0")),
                },
                (name @ (b"STORE" | b"STOREDIST"), _, Syntax::Radius { may_store: true, .. }) => {
                    (self.target, self.stores_distance) = (Some(args.key()?), name == b"STOREDIST");
                }
                (b"STOREDIST", _, Syntax::Search(Some(_))) => self.stores_distance = true,
                (b"FROMMEMBER", _, Syntax::Search(_)) if !matches!(self.centre, Some(Centre::Given(_))) => {
                    self.centre = Some(member(set, &mut args)?);
                }
                (b"FROMLONLAT", 2.., Syntax::Search(_)) if !matches!(self.centre, Some(Centre::Member(_))) => {
                    self.centre = Some(Centre::Given(read_point(&mut args)?));
                }
                (b"BYRADIUS", 2.., Syntax::Search(_)) if !matches!(self.shape, Some(Shape::Box { .. })) => {
                    self.read_circle(&mut args)?;
                }
                (b"BYBOX", 3.., Syntax::Search(_)) if !matches!(self.shape, Some(Shape::Circle { .. })) => {
                    self.read_box(&mut args)?;
                }
                _ => return Err(Error::Syntax),
            }
        }
        Ok(())
    }

    fn read_circle(&mut self, args: &mut Args) -> Result<()> {
        let radius = length(args, "need numeric radius")?;
        if radius < 0.0 {
            return Err(Error::Message("radius cannot be negative"));
        }
        self.unit = read_unit(args)?;
        self.shape = Some(Shape::Circle { radius: radius * self.unit });
        Ok(())
    }

    fn read_box(&mut self, args: &mut Args) -> Result<()> {
        let (width, height) = (length(args, "need numeric width")?, length(args, "need numeric height")?);
        if width < 0.0 || height < 0.0 {
            return Err(Error::Message("height or width cannot be negative"));
        }
        self.unit = read_unit(args)?;
        self.shape = Some(Shape::Box { width: width * self.unit, height: height * self.unit });
        Ok(())
    }

    fn check(&self, syntax: Syntax) -> Result<()> {
        let (name, is_search) = match syntax {
            Syntax::Radius { .. } => ("STORE option in GEORADIUS", false),
            Syntax::Search(None) => ("GEOSEARCH", true),
            Syntax::Search(Some(_)) => ("GEOSEARCHSTORE", true),
        };
        Err(Error::text(if self.target.is_some() && self.details() > 0 {
            format!("ERR {name} is not compatible with WITHDIST, WITHHASH and WITHCOORD options")
        } else if is_search && self.centre.is_none() {
            format!("ERR exactly one of FROMMEMBER or FROMLONLAT can be specified for {name}")
        } else if is_search && self.shape.is_none() {
            format!("ERR exactly one of BYRADIUS and BYBOX can be specified for {name}")
        } else if self.any && self.count.is_none() {
            "ERR the ANY argument requires COUNT argument".into()
        } else {
            return Ok(());
        }))
    }
}

fn length(args: &mut Args, complaint: &'static str) -> Result<f64> {
    parse_double(args.bytes()?).ok_or(Error::Message(complaint))
}

fn member(set: Option<SortedSetRef>, args: &mut Args) -> Result<Centre> {
    let name = args.bytes()?;
    let point = set.map(|set| point_of(set, name).ok_or(Error::Message("could not decode requested zset member")));
    point.transpose().map(Centre::Member)
}
