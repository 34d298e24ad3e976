//! An entry of a list that can be written as one word, or in full.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// Unlike an untagged enum, it keeps the place and the cause of an error.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Short<T>(pub T);

struct EitherForm<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + FromStr<Err: fmt::Display>> Deserialize<'de> for Short<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(EitherForm(PhantomData)).map(Self)
    }
}

impl<'de, T: Deserialize<'de> + FromStr<Err: fmt::Display>> Visitor<'de> for EitherForm<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("one word, or keys and values")
    }

    fn visit_str<E: Error>(self, word: &str) -> Result<T, E> {
        word.parse().map_err(|error: T::Err| {
            E::invalid_value(Unexpected::Other("a word"), &error.to_string().as_str())
        })
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map))
    }
}
