//! Events and results, kept as the msgpack that they came as and read in place. As a tree of
//! [`Value`]s, a large one would take twenty times the memory.

use std::fmt::{self, Debug, Display};
use std::iter::from_fn;
use std::ops::{Deref, Index};

use rmp::{decode, encode, Marker};
use serde::{ser, Deserialize, Serialize, Serializer};

use crate::{Error, Value};

const NULL: &[u8] = &[0xc0];

/// A JSON value. It has all the methods of [`View`].
#[derive(Clone)]
pub struct Data {
    pub(crate) bytes: Vec<u8>,
    pub(crate) next_id: u64, // That of the `next` whose result this is, or 0.
}

/// A part of some [`Data`], as a `str` is of a `String`. What is missing reads as null.
#[repr(transparent)]
pub struct View([u8]);

/// The bytes of the first item's own header and text, and how many items lie directly inside it.
fn header(bytes: &[u8]) -> (usize, usize) {
    let number = |size: usize| bytes[1..=size].iter().fold(0, |n, &byte| n << 8 | byte as usize);
    match Marker::from_u8(bytes[0]) {
        Marker::FixStr(size) => (1 + size as usize, 0),
        Marker::Str8 => (2 + number(1), 0),
        Marker::Str16 => (3 + number(2), 0),
        Marker::Str32 => (5 + number(4), 0),
        Marker::FixArray(count) => (1, count as usize),
        Marker::Array16 => (3, number(2)),
        Marker::Array32 => (5, number(4)),
        Marker::FixMap(count) => (1, 2 * count as usize),
        Marker::Map16 => (3, 2 * number(2)),
        Marker::Map32 => (5, 2 * number(4)),
        Marker::U8 | Marker::I8 => (2, 0),
        Marker::U16 | Marker::I16 => (3, 0),
        Marker::U32 | Marker::I32 | Marker::F32 => (5, 0),
        Marker::U64 | Marker::I64 | Marker::F64 => (9, 0),
        _ => (1, 0),
    }
}

impl View {
    pub(crate) fn new(bytes: &[u8]) -> &View {
        // SAFETY: a `View` is a transparent `[u8]`.
        unsafe { &*(bytes as *const [u8] as *const View) }
    }

    /// An array's items, or an object's keys and values in turn.
    fn parts(&self) -> impl Iterator<Item = &View> {
        let (size, mut left) = header(&self.0);
        let mut rest = &self.0[size..];
        from_fn(move || {
            left = left.checked_sub(1)?;
            let (mut end, mut pending) = if left == 0 { (rest.len(), 0) } else { (0, 1) };
            while pending > 0 {
                let (size, inside) = header(&rest[end..]);
                (end, pending) = (end + size, pending + inside - 1);
            }
            let part;
            (part, rest) = rest.split_at(end);
            Some(View::new(part))
        })
    }

    pub fn is_null(&self) -> bool {
        &self.0 == NULL
    }

    pub fn is_array(&self) -> bool {
        decode::read_array_len(&mut &self.0).is_ok()
    }

    pub fn is_object(&self) -> bool {
        decode::read_map_len(&mut &self.0).is_ok()
    }

    pub fn as_str(&self) -> Option<&str> {
        decode::read_str_from_slice(&self.0).ok().map(|(text, _)| text)
    }

    pub fn as_bool(&self) -> Option<bool> {
        decode::read_bool(&mut &self.0).ok()
    }

    pub fn as_i64(&self) -> Option<i64> {
        decode::read_int(&mut &self.0).ok()
    }

    /// Any number.
    pub fn as_f64(&self) -> Option<f64> {
        rmp_serde::from_slice(&self.0).ok()
    }

    /// An array's items. Each `view[n]` would pass over those before it.
    pub fn items(&self) -> impl Iterator<Item = &View> {
        self.is_array().then(|| self.parts()).into_iter().flatten()
    }

    /// An object's keys and values.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &View)> {
        let mut parts = self.is_object().then(|| self.parts()).into_iter().flatten();
        from_fn(move || Some((parts.next()?.as_str()?, parts.next()?)))
    }

    /// Decode all of it, into a [`Value`] or a type of your own.
    #[track_caller]
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        Ok(rmp_serde::from_slice(&self.0)?)
    }

    /// A copy of an object, with this field set.
    pub fn with(&self, key: &str, value: impl Into<Data>) -> Data {
        let value = value.into();
        let mut fields: Vec<(&str, &View)> = self.entries().collect();
        match fields.iter_mut().find(|field| field.0 == key) {
            Some(field) => field.1 = &value,
            None => fields.push((key, &value)),
        }
        let mut bytes = Vec::with_capacity(self.0.len() + key.len() + value.0.len() + 10);
        encode::write_map_len(&mut bytes, fields.len() as u32).expect("a Vec takes any write");
        for (key, value) in fields {
            encode::write_str(&mut bytes, key).expect("a Vec takes any write");
            bytes.extend_from_slice(&value.0);
        }
        Data { bytes, next_id: 0 }
    }
}

impl Index<&str> for View {
    type Output = View;

    fn index(&self, key: &str) -> &View {
        self.entries().find(|entry| entry.0 == key).map_or(View::new(NULL), |entry| entry.1)
    }
}

impl Index<usize> for View {
    type Output = View;

    fn index(&self, index: usize) -> &View {
        self.items().nth(index).unwrap_or(View::new(NULL))
    }
}

impl PartialEq<&str> for View {
    fn eq(&self, text: &&str) -> bool {
        self.as_str() == Some(text)
    }
}

impl Serialize for View {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.parse::<Value>().map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.deref().serialize(serializer)
    }
}

/// As JSON.
impl Display for View {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        Display::fmt(&self.parse::<Value>().map_err(|_| fmt::Error)?, out)
    }
}

impl Debug for Data {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        Display::fmt(self.deref(), out)
    }
}

impl Deref for Data {
    type Target = View;

    fn deref(&self) -> &View {
        View::new(&self.bytes)
    }
}

impl From<&View> for Data {
    fn from(view: &View) -> Data {
        Data { bytes: view.0.to_vec(), next_id: 0 }
    }
}

impl<T: Into<Value>> From<T> for Data {
    fn from(value: T) -> Data {
        Data { bytes: rmp_serde::to_vec(&value.into()).expect("it is JSON"), next_id: 0 }
    }
}
