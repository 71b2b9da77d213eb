//! Turns the list of verbs into guarded C functions, and into data.

/// A line of the list.
#[cfg_attr(not(test), allow(dead_code, reason = "the support table is made by a test"))]
pub struct Export {
    pub section: &'static str,
    pub name: &'static str,
    /// False for what the header calls through a table.
    pub is_symbol: bool,
    pub note: &'static str,
}

/// The guard is a function of `crate::guard`, or `plain` for what can neither fail nor panic.
macro_rules! exports {
    ($($section:literal {$(
        $(#[doc = $note:literal])*
        $linkage:ident $guard:ident $name:ident $parameters:tt -> $result:ty = $function:path;
    )*})*) => {
        static EXPORTS: &[Export] = &[$($(Export {
            section: $section,
            name: stringify!($name),
            is_symbol: matches!(stringify!($linkage).as_bytes(), b"symbol"),
            note: concat!($($note),*),
        },)*)*];

        $($(exports!(@link $linkage $guard $name $parameters $result, $function);)*)*
    };
    (@link symbol $($rest:tt)*) => { exports!(@define [#[unsafe(no_mangle)]] $($rest)*); };
    (@link inline $($rest:tt)*) => { exports!(@define [] $($rest)*); };
    (@define [$($link:tt)*] plain $name:ident ($($argument:ident: $type:ty),*) $result:ty, $function:path) => {
        $($link)*
        #[allow(unused_unsafe, clippy::unused_unit)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the arguments are what verbs.h calls for.
            unsafe { $function($($argument),*) }
        }
    };
    (@define [$($link:tt)*] $guard:ident $name:ident ($($argument:ident: $type:ty),*) $result:ty, $function:path) => {
        $($link)*
        #[allow(unused_unsafe)]
        pub unsafe extern "C-unwind" fn $name(
            $($argument: <$type as $crate::guard::Argument>::Raw),*
        ) -> <$result as $crate::guard::Convention>::Raw {
            // SAFETY: the arguments are what verbs.h calls for.
            $crate::guard::$guard::<$result>(stringify!($name), || unsafe {
                $(let Some($argument) = <$type as $crate::guard::Argument>::from_raw($argument) else {
                    return Err($crate::guard::refusal!(EINVAL, "{} is null", stringify!($argument)));
                };)*
                $function($($argument),*)
            })
        }
    };
}
pub(super) use exports;
