//! Conversions between types and the text that stands for them.

/// Implements `Display` as the name that serde gives a unit variant.
#[macro_export]
macro_rules! display_as_serialized {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let name = serde_json::to_value(self).map_err(|_| std::fmt::Error)?;
                f.pad(name.as_str().unwrap_or_default())
            }
        }
    )+};
}

/// Implements what `#[serde(try_from = "String", into = "String")]` needs, given `FromStr`.
#[macro_export]
macro_rules! serde_as_text {
    ($name:ty, |$value:ident| $text:expr) => {
        impl TryFrom<String> for $name {
            type Error = String;
            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
        impl From<$name> for String {
            fn from($value: $name) -> Self {
                $text
            }
        }
    };
}
