//! Python's pickles, read as data. Nothing in one is imported or called.

mod machine;
mod opcode;

use anyhow::{Context, Result, bail};

use super::array::{Array, Budget, Element};
use machine::{BROKEN, Machine, Node, Value};

pub struct Pickle<'a> {
    nodes: Vec<Node<'a>>,
    root: usize,
}

impl<'a> Pickle<'a> {
    /// Reads one pickle of protocol 2 to 5, and moves `bytes` past it.
    pub fn parse(bytes: &mut &'a [u8]) -> Result<Self> {
        let mut machine = Machine::new(bytes);
        let root = machine.run()?;
        *bytes = machine.rest;
        Ok(Self {
            nodes: machine.nodes,
            root,
        })
    }

    pub fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        (0..self.nodes.len()).map(|index| self.root().at(index))
    }

    pub fn root(&self) -> Object<'_> {
        Object {
            pickle: self,
            index: self.root,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Object<'a> {
    pickle: &'a Pickle<'a>,
    index: usize,
}

/// A NumPy array or scalar, before its bytes are decoded.
struct RawArray<'a> {
    data: Object<'a>,
    dtype: Object<'a>,
    shape: Vec<usize>,
    by_columns: bool,
}

impl<'a> Object<'a> {
    fn node(self) -> &'a Node<'a> {
        &self.pickle.nodes[self.index]
    }

    fn at(self, index: usize) -> Self {
        Self { index, ..self }
    }

    pub fn text(self) -> Option<&'a str> {
        match self.node().value {
            Value::Text(bytes) | Value::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// Booleans count as 0 and 1.
    pub fn number(self) -> Option<f64> {
        match self.node().value {
            Value::Number(number) => Some(number),
            _ => None,
        }
    }

    /// Whether it is `None`, a number or a text, as a setting would be.
    pub fn is_plain(self) -> bool {
        matches!(
            self.node().value,
            Value::None | Value::Number(_) | Value::Text(_)
        )
    }

    pub fn count(self) -> Result<usize> {
        match self.number() {
            Some(number) if number >= 0.0 && number.fract() == 0.0 => Ok(number as usize),
            _ => bail!(BROKEN),
        }
    }

    pub fn counts(self) -> Result<Vec<usize>> {
        self.items().map(Self::count).collect()
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        self.node().items.iter().map(move |&index| self.at(index))
    }

    pub fn item(self, position: usize) -> Result<Self> {
        self.items().nth(position).context(BROKEN)
    }

    /// Of the call that was to make this object.
    pub fn argument(self, position: usize) -> Result<Self> {
        match self.node().value {
            Value::Call { arguments, .. } => self.at(arguments).item(position),
            _ => bail!(BROKEN),
        }
    }

    fn state(self) -> Result<Self> {
        Ok(self.at(self.node().state.context(BROKEN)?))
    }

    /// A dictionary's entries that have text for a key.
    pub fn entries(self) -> impl Iterator<Item = (&'a str, Self)> {
        let entries = self.node().entries.iter();
        entries.filter_map(move |&(key, value)| Some((self.at(key).text()?, self.at(value))))
    }

    /// A dictionary's entry, or an instance's attribute.
    pub fn get(self, name: &str) -> Option<Self> {
        let attributes = self
            .node()
            .state
            .into_iter()
            .flat_map(|state| self.at(state).entries());
        self.entries()
            .chain(attributes)
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value)
    }

    /// The name of a class or function, or of the one that was to make this object.
    pub fn class(self) -> Option<&'a str> {
        let maker = match self.node().value {
            Value::Call { function, .. } => self.at(function),
            _ => self,
        };
        match maker.node().value {
            Value::Global { name, .. } => str::from_utf8(name).ok(),
            _ => None,
        }
    }

    /// Of a class or function that is pickled by its name.
    pub fn module(self) -> Option<&'a str> {
        match self.node().value {
            Value::Global { module, .. } => str::from_utf8(module).ok(),
            _ => None,
        }
    }

    pub fn persistent(self) -> Result<Self> {
        match self.node().value {
            Value::Persistent(id) => Ok(self.at(id)),
            _ => bail!(BROKEN),
        }
    }

    /// `None` if this is neither a NumPy array nor a number.
    pub fn array(self, budget: &Budget) -> Result<Option<Array>> {
        if let Some(number) = self.number() {
            return Ok(Some(Array {
                shape: Vec::new(),
                values: vec![number],
            }));
        }
        let Some(raw) = self.raw_array()? else {
            return Ok(None);
        };
        let element = raw.dtype.as_element()?;
        Ok(Some(element.dense(
            &raw.data.bytes()?,
            &raw.shape,
            raw.by_columns,
            budget,
        )?))
    }

    /// The type of a NumPy array's values.
    pub fn element(self) -> Result<Element> {
        self.raw_array()?.context(BROKEN)?.dtype.as_element()
    }

    fn raw_array(self) -> Result<Option<RawArray<'a>>> {
        Ok(Some(match self.class() {
            Some("_reconstruct") => {
                let state = self.state()?;
                RawArray {
                    shape: state.item(1)?.counts()?,
                    dtype: state.item(2)?,
                    by_columns: state.item(3)?.number() == Some(1.0),
                    data: state.item(4)?,
                }
            }
            Some("_frombuffer") => RawArray {
                data: self.argument(0)?,
                dtype: self.argument(1)?,
                shape: self.argument(2)?.counts()?,
                by_columns: match self.argument(3)?.text() {
                    Some("C") => false,
                    Some("F") => true,
                    _ => bail!("an array has its axes in an unusual order"),
                },
            },
            Some("scalar") => RawArray {
                dtype: self.argument(0)?,
                data: self.argument(1)?,
                shape: Vec::new(),
                by_columns: false,
            },
            _ => return Ok(None),
        }))
    }

    pub fn bytes(self) -> Result<Vec<u8>> {
        match self.node().value {
            Value::Text(bytes) | Value::Bytes(bytes) => Ok(bytes.to_vec()),
            // Protocol 2 has no bytes, and writes them as Latin-1 text.
            _ if self.class() == Some("encode") => {
                let text = self.argument(0)?.text().context(BROKEN)?;
                Ok(text.chars().map(|letter| letter as u8).collect())
            }
            _ => bail!("an array holds Python objects, not numbers"),
        }
    }

    /// For a NumPy `dtype`.
    fn as_element(self) -> Result<Element> {
        let byte_order = self.state()?.item(1)?.text().unwrap_or_default();
        let code = self.argument(0)?.text().unwrap_or_default();
        Element::parse(&format!("{byte_order}{code}"))
    }
}
