//! The macro that turns the table into the `Settings` struct and a description of each setting.

use crate::Settings;
use crate::kinds::{Kind, Parsed};

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub(crate) struct Traits: u8 {
        /// CONFIG SET refuses it.
        const START_ONLY = 1;
        /// It names a place that the server reads or writes, so CONFIG SET needs `enable-protected-configs`.
        const PROTECTED = 1 << 1;
        /// Its value stays out of messages, MONITOR and SLOWLOG.
        const SECRET = 1 << 2;
        /// The server may put a value of its own in the field, so what the user gave is kept beside it.
        const DERIVED = 1 << 3;
    }
}

pub(crate) struct Setting {
    pub name: String,
    pub aliases: &'static [&'static str],
    pub group: &'static str,
    pub help: &'static str,
    pub default: &'static str,
    pub syntax: String,
    pub pattern: String,
    pub is_list: bool,
    pub traits: Traits,
    pub get: fn(&Settings) -> String,
    pub set: fn(&mut Settings, &str) -> Parsed<()>,
}

pub(crate) fn is_list<T, K: Kind<T>>(_: &K) -> bool {
    K::LIST
}

/// An entry is `field: Type = "default", Kind, TRAITS, alias "name";` under one line of help.
macro_rules! settings {
    ($($group:literal {$(
        #[doc = $help:literal]
        $field:ident: $type:ty = $default:literal, $kind:expr $(, [$($trait:ident),+])? $(, $alias:literal)*;
    )+})+) => {
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $($(#[doc = $help] pub $field: $type,)+)+
            /// The `user` directives, in order.
            pub users: Vec<UserLine>,
            /// The file that the server was started with, as an absolute path.
            pub config_file: Option<PathBuf>,
            /// The values given to the settings that the server otherwise derives.
            pub(crate) given: std::collections::BTreeMap<&'static str, String>,
            /// The values given to directives that mean nothing here.
            pub(crate) inert: std::collections::BTreeMap<&'static str, String>,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    $($($field: $kind.parse($default).expect("the table's defaults are valid"),)+)+
                    users: Vec::new(),
                    config_file: None,
                    given: Default::default(),
                    inert: Default::default(),
                }
            }
        }

        pub(crate) static TABLE: std::sync::LazyLock<Vec<Setting>> = std::sync::LazyLock::new(|| vec![$($(Setting {
            name: stringify!($field).replace('_', "-"),
            aliases: &[$($alias),*],
            group: $group,
            help: $help.trim_ascii(),
            default: $default,
            syntax: Kind::<$type>::syntax(&$kind),
            pattern: Kind::<$type>::pattern(&$kind),
            is_list: $crate::schema::is_list::<$type, _>(&$kind),
            traits: Traits::empty() $($(| Traits::$trait)+)?,
            get: |settings| $kind.show(&settings.$field),
            set: |settings, text| $kind.update(&mut settings.$field, text),
        },)+)+]);
    };
}
pub(crate) use settings;
