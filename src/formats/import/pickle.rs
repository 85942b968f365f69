//! Python's pickles, read as data. Where a pickle asks for a call, this records the request and calls nothing.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::array::{Array, Budget, Element};

const MOST_OPERATIONS: usize = 1_000_000;
const BROKEN: &str = "its pickle is damaged or cut short";

/// Objects refer to each other by index, so that neither cycles nor depth can hurt.
#[derive(Default)]
struct Node<'a> {
    value: Value<'a>,
    /// A sequence's items, or a call's arguments.
    items: Vec<usize>,
    entries: Vec<(usize, usize)>,
    state: Option<usize>,
}

#[derive(Clone, Copy, Default)]
enum Value<'a> {
    #[default]
    None,
    Number(f64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Collection,
    /// The module and the name.
    Global(&'a [u8], &'a [u8]),
    Call(usize),
    /// A reference to data outside the pickle.
    Persistent(usize),
}

pub struct Pickle<'a> {
    nodes: Vec<Node<'a>>,
    root: usize,
}

struct Machine<'a> {
    rest: &'a [u8],
    nodes: Vec<Node<'a>>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: HashMap<u64, usize>,
}

impl<'a> Pickle<'a> {
    /// Reads one pickle of protocol 2 to 5, and moves `bytes` past it.
    pub fn parse(bytes: &mut &'a [u8]) -> Result<Self> {
        let mut machine = Machine {
            rest: bytes,
            nodes: Vec::new(),
            stack: Vec::new(),
            marks: Vec::new(),
            memo: HashMap::new(),
        };
        for _ in 0..MOST_OPERATIONS {
            match machine.take(1)?[0] {
                b'.' => {
                    *bytes = machine.rest;
                    return Ok(Self {
                        root: machine.pop()?,
                        nodes: machine.nodes,
                    });
                }
                code => machine.perform(code)?,
            }
        }
        bail!("its pickle is longer than the limit of {MOST_OPERATIONS} operations")
    }

    pub fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        (0..self.nodes.len()).map(|index| Object {
            pickle: self,
            index,
        })
    }

    pub fn root(&self) -> Object<'_> {
        Object {
            pickle: self,
            index: self.root,
        }
    }
}

impl<'a> Machine<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).context(BROKEN)
    }

    fn unsigned(&mut self, size: usize) -> Result<u64> {
        Ok(self
            .take(size)?
            .iter()
            .rev()
            .fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Bytes that come after their length.
    fn counted(&mut self, size: usize) -> Result<&'a [u8]> {
        let length = self.unsigned(size)?;
        self.take(length as usize)
    }

    fn line(&mut self) -> Result<&'a [u8]> {
        let length = self
            .rest
            .iter()
            .position(|&byte| byte == b'\n')
            .context(BROKEN)?;
        Ok(&self.take(length + 1)?[..length])
    }

    fn pop(&mut self) -> Result<usize> {
        self.stack.pop().context(BROKEN)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<usize>> {
        Ok(self
            .stack
            .split_off(self.stack.len().checked_sub(count).context(BROKEN)?))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<usize>> {
        let mark = self.marks.pop().context(BROKEN)?;
        self.pop_many(self.stack.len().checked_sub(mark).context(BROKEN)?)
    }

    fn top(&mut self) -> Result<&mut Node<'a>> {
        Ok(&mut self.nodes[*self.stack.last().context(BROKEN)?])
    }

    fn perform(&mut self, code: u8) -> Result<()> {
        let (value, items) = match code {
            b'N' => (Value::None, Vec::new()),
            0x88 | 0x89 => (Value::Number(f64::from(code == 0x88)), Vec::new()),
            b'K' | b'M' => (
                Value::Number(self.unsigned(if code == b'K' { 1 } else { 2 })? as f64),
                Vec::new(),
            ),
            b'J' => (Value::Number((self.unsigned(4)? as i32).into()), Vec::new()),
            b'G' => (
                Value::Number(f64::from_bits(self.unsigned(8)?.swap_bytes())),
                Vec::new(),
            ),
            0x8a | 0x8b => {
                let bytes = self.counted(if code == 0x8a { 1 } else { 4 })?;
                let sign = -f64::from(bytes.last().is_some_and(|&last| last >= 0x80));
                (
                    Value::Number(
                        bytes
                            .iter()
                            .rev()
                            .fold(sign, |number, &byte| number * 256.0 + f64::from(byte)),
                    ),
                    Vec::new(),
                )
            }
            0x8c | b'U' => (Value::Text(self.counted(1)?), Vec::new()),
            b'X' | b'T' => (Value::Text(self.counted(4)?), Vec::new()),
            b'C' => (Value::Bytes(self.counted(1)?), Vec::new()),
            b'B' => (Value::Bytes(self.counted(4)?), Vec::new()),
            0x8e | 0x96 => (Value::Bytes(self.counted(8)?), Vec::new()),
            b')' | b']' | b'}' | 0x8f => (Value::Collection, Vec::new()),
            b't' | b'l' | 0x91 => (Value::Collection, self.pop_to_mark()?),
            0x85..=0x87 => (Value::Collection, self.pop_many(usize::from(code - 0x84))?),
            b'c' => (Value::Global(self.line()?, self.line()?), Vec::new()),
            0x93 => match self
                .pop_many(2)?
                .iter()
                .map(|&index| self.nodes[index].value)
                .collect::<Vec<_>>()[..]
            {
                [Value::Text(module), Value::Text(name)] => {
                    (Value::Global(module, name), Vec::new())
                }
                _ => bail!(BROKEN),
            },
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop_many(if code == 0x92 { 3 } else { 2 })?;
                (Value::Call(parts[0]), parts[1..2].to_vec())
            }
            b'Q' => (Value::Persistent(self.pop()?), Vec::new()),
            _ => return self.rearrange(code),
        };
        self.stack.push(self.nodes.len());
        self.nodes.push(Node {
            value,
            items,
            ..Node::default()
        });
        Ok(())
    }

    /// The operations that make no new object.
    fn rearrange(&mut self, code: u8) -> Result<()> {
        match code {
            0x80 => drop(self.take(1)?),
            0x95 => drop(self.take(8)?),
            0x98 => {}
            b'(' => self.marks.push(self.stack.len()),
            b'0' => drop(self.pop()?),
            b'1' => drop(self.pop_to_mark()?),
            b'2' => self.stack.push(*self.stack.last().context(BROKEN)?),
            b'q' | b'r' | 0x94 => {
                let place = if code == 0x94 {
                    self.memo.len() as u64
                } else {
                    self.unsigned(if code == b'q' { 1 } else { 4 })?
                };
                self.memo.insert(place, *self.stack.last().context(BROKEN)?);
            }
            b'h' | b'j' => {
                let place = self.unsigned(if code == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&place).context(BROKEN)?);
            }
            b'a' | b'e' | 0x90 => {
                let items = if code == b'a' {
                    self.pop_many(1)?
                } else {
                    self.pop_to_mark()?
                };
                self.top()?.items.extend(items);
            }
            b's' | b'u' => {
                let items = if code == b's' {
                    self.pop_many(2)?
                } else {
                    self.pop_to_mark()?
                };
                self.top()?
                    .entries
                    .extend(items.chunks_exact(2).map(|pair| (pair[0], pair[1])));
            }
            b'b' => {
                let state = self.pop()?;
                self.top()?.state = Some(state);
            }
            _ => bail!("{BROKEN}: it has the unknown operation {code:#04x}"),
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Object<'a> {
    pickle: &'a Pickle<'a>,
    index: usize,
}

impl<'a> Object<'a> {
    fn node(self) -> &'a Node<'a> {
        &self.pickle.nodes[self.index]
    }

    fn at(self, index: usize) -> Self {
        Self { index, ..self }
    }

    pub fn text(self) -> Option<&'a str> {
        if let Value::Text(bytes) | Value::Bytes(bytes) = self.node().value {
            str::from_utf8(bytes).ok()
        } else {
            None
        }
    }

    /// Booleans count as 0 and 1.
    pub fn number(self) -> Option<f64> {
        if let Value::Number(number) = self.node().value {
            Some(number)
        } else {
            None
        }
    }

    pub fn count(self) -> Result<usize> {
        self.number()
            .filter(|number| *number >= 0.0 && number.fract() == 0.0)
            .map(|it| it as usize)
            .context(BROKEN)
    }

    pub fn counts(self) -> Result<Vec<usize>> {
        self.items().map(Self::count).collect()
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        self.node()
            .items
            .iter()
            .filter(move |_| matches!(self.node().value, Value::Collection))
            .map(move |&index| self.at(index))
    }

    pub fn item(self, position: usize) -> Result<Self> {
        self.items().nth(position).context(BROKEN)
    }

    pub fn argument(self, position: usize) -> Result<Self> {
        self.at(*self.node().items.first().context(BROKEN)?)
            .item(position)
    }

    /// A dictionary's entries that have text for a key.
    pub fn entries(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.node()
            .entries
            .iter()
            .filter_map(move |&(key, value)| Some((self.at(key).text()?, self.at(value))))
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
        let maker = if let Value::Call(maker) = self.node().value {
            self.at(maker)
        } else {
            self
        };
        if let Value::Global(_, name) = maker.node().value {
            str::from_utf8(name).ok()
        } else {
            None
        }
    }

    pub fn module(self) -> Option<&'a str> {
        if let Value::Global(module, _) = self.node().value {
            str::from_utf8(module).ok()
        } else {
            None
        }
    }

    pub fn persistent(self) -> Result<Self> {
        if let Value::Persistent(id) = self.node().value {
            Ok(self.at(id))
        } else {
            bail!(BROKEN)
        }
    }

    fn bytes(self) -> Result<Vec<u8>> {
        match self.node().value {
            Value::Text(bytes) | Value::Bytes(bytes) => Ok(bytes.to_vec()),
            // Protocol 2 has no bytes, and writes them as Latin-1 text.
            _ if self.class() == Some("encode") => Ok(self
                .argument(0)?
                .text()
                .context(BROKEN)?
                .chars()
                .map(|it| it as u8)
                .collect()),
            _ => bail!("an array holds Python objects, not numbers"),
        }
    }

    fn element(self) -> Result<Element> {
        let order = self.at(self.node().state.context(BROKEN)?).item(1)?;
        Element::parse(
            &[order, self.argument(0)?]
                .map(|part| part.text().unwrap_or_default())
                .concat(),
        )
    }

    /// `None` if this is neither a NumPy array nor a number.
    pub fn array(self, budget: &Budget) -> Result<Option<Array>> {
        let (data, dtype, shape, by_columns) = match self.class() {
            Some("_reconstruct") => {
                let state = self.at(self.node().state.context(BROKEN)?);
                (
                    state.item(4)?,
                    state.item(2)?,
                    state.item(1)?.counts()?,
                    state.item(3)?.number() == Some(1.0),
                )
            }
            Some("_frombuffer") => {
                ensure!(
                    matches!(self.argument(3)?.text(), Some("C" | "F")),
                    "an array has its axes in an unusual order"
                );
                (
                    self.argument(0)?,
                    self.argument(1)?,
                    self.argument(2)?.counts()?,
                    self.argument(3)?.text() == Some("F"),
                )
            }
            Some("scalar") => (self.argument(1)?, self.argument(0)?, Vec::new(), false),
            _ => {
                return Ok(self.number().map(|number| Array {
                    shape: Vec::new(),
                    values: vec![number],
                }));
            }
        };
        dtype
            .element()?
            .dense(&data.bytes()?, &shape, by_columns, budget)
            .map(Some)
    }
}
