//! Enums whose variants each have a name in logs.

/// Defines such an enum, with each name after its variant, and `as_str`.
macro_rules! named {
    ($(#[$attribute:meta])* pub enum $enum:ident {
        $($(#[$doc:meta])* $variant:ident $(($word:ty))? $({ $($fields:tt)* })? = $name:literal,)*
    }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $enum { $($(#[$doc])* $variant $(($word))? $({ $($fields)* })?,)* }

        impl $enum {
            /// Its name in logs, which does not change from one release to the next.
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant { .. } => $name,)* }
            }
        }
    };
}
pub(crate) use named;
