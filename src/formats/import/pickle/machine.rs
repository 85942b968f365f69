//! The stack machine that a pickle is a program for. Where it asks for a call, this records the request.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};

use super::opcode as op;

const MOST_OPERATIONS: usize = 1_000_000;
pub const BROKEN: &str = "its pickle is damaged or cut short";

/// Objects refer to each other by index, so that neither cycles nor depth can hurt.
pub struct Node<'a> {
    pub value: Value<'a>,
    /// The items of a tuple, a list or a set.
    pub items: Vec<usize>,
    /// The keys and values of a dictionary.
    pub entries: Vec<(usize, usize)>,
    /// What an instance was to be filled from.
    pub state: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    None,
    Number(f64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Collection,
    Global {
        module: &'a [u8],
        name: &'a [u8],
    },
    Call {
        function: usize,
        arguments: usize,
    },
    /// A reference to data outside the pickle.
    Persistent(usize),
}

#[derive(Default)]
pub struct Machine<'a> {
    /// The bytes that are not yet read.
    pub rest: &'a [u8],
    pub nodes: Vec<Node<'a>>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: HashMap<u64, usize>,
}

impl<'a> Machine<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            rest: bytes,
            ..Self::default()
        }
    }

    /// Reads to the end of one pickle, and returns the index of its root.
    pub fn run(&mut self) -> Result<usize> {
        for _ in 0..MOST_OPERATIONS {
            match self.take(1)?[0] {
                op::STOP => return self.pop(),
                opcode => self.perform(opcode)?,
            }
        }
        bail!("its pickle is longer than the limit of {MOST_OPERATIONS} operations")
    }

    fn perform(&mut self, opcode: u8) -> Result<()> {
        if let Some(value) = self.new_value(opcode)? {
            self.push(value, Vec::new());
        } else if let Some(items) = self.new_collection(opcode)? {
            self.push(Value::Collection, items);
        } else {
            self.rearrange(opcode)?;
        }
        Ok(())
    }

    /// `None` unless this operation makes an object that is no collection.
    fn new_value(&mut self, opcode: u8) -> Result<Option<Value<'a>>> {
        Ok(Some(match opcode {
            op::NONE => Value::None,
            op::NEWFALSE => Value::Number(0.0),
            op::NEWTRUE => Value::Number(1.0),
            op::BININT1 => Value::Number(self.unsigned(1)? as f64),
            op::BININT2 => Value::Number(self.unsigned(2)? as f64),
            op::BININT => Value::Number(signed(self.take(4)?)),
            op::LONG1 => Value::Number(signed(self.counted(1)?)),
            op::LONG4 => Value::Number(signed(self.counted(4)?)),
            op::BINFLOAT => Value::Number(f64::from_be_bytes(self.take(8)?.try_into()?)),
            op::SHORT_BINUNICODE | op::SHORT_BINSTRING => Value::Text(self.counted(1)?),
            op::BINUNICODE | op::BINSTRING => Value::Text(self.counted(4)?),
            op::SHORT_BINBYTES => Value::Bytes(self.counted(1)?),
            op::BINBYTES => Value::Bytes(self.counted(4)?),
            op::BINBYTES8 | op::BYTEARRAY8 => Value::Bytes(self.counted(8)?),
            op::GLOBAL => Value::Global {
                module: self.line()?,
                name: self.line()?,
            },
            op::STACK_GLOBAL => {
                let name = self.pop_text()?;
                let module = self.pop_text()?;
                Value::Global { module, name }
            }
            op::REDUCE | op::NEWOBJ => self.pop_call()?,
            op::NEWOBJ_EX => {
                let _keyword_arguments = self.pop()?;
                self.pop_call()?
            }
            op::BINPERSID => Value::Persistent(self.pop()?),
            _ => return Ok(None),
        }))
    }

    /// Its first items, or `None` unless this operation makes a collection.
    fn new_collection(&mut self, opcode: u8) -> Result<Option<Vec<usize>>> {
        Ok(Some(match opcode {
            op::EMPTY_TUPLE | op::EMPTY_LIST | op::EMPTY_DICT | op::EMPTY_SET => Vec::new(),
            op::TUPLE1 => self.pop_many(1)?,
            op::TUPLE2 => self.pop_many(2)?,
            op::TUPLE3 => self.pop_many(3)?,
            op::TUPLE | op::LIST | op::FROZENSET => self.pop_to_mark()?,
            _ => return Ok(None),
        }))
    }

    /// The operations that make no new object.
    fn rearrange(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            op::PROTO => drop(self.take(1)?),
            op::FRAME => drop(self.take(8)?),
            op::READONLY_BUFFER => {}
            op::MARK => self.marks.push(self.stack.len()),
            op::POP => drop(self.pop()?),
            op::POP_MARK => drop(self.pop_to_mark()?),
            op::DUP => self.stack.push(self.top()?),
            op::MEMOIZE => drop(self.memo.insert(self.memo.len() as u64, self.top()?)),
            op::BINPUT => self.put_in_memo(1)?,
            op::LONG_BINPUT => self.put_in_memo(4)?,
            op::BINGET => self.get_from_memo(1)?,
            op::LONG_BINGET => self.get_from_memo(4)?,
            op::APPEND => {
                let item = self.pop()?;
                self.top_node()?.items.push(item);
            }
            op::APPENDS | op::ADDITEMS => {
                let items = self.pop_to_mark()?;
                self.top_node()?.items.extend(items);
            }
            op::SETITEM => {
                let value = self.pop()?;
                let key = self.pop()?;
                self.top_node()?.entries.push((key, value));
            }
            op::SETITEMS => {
                let keys_and_values = self.pop_to_mark()?;
                let entries = keys_and_values
                    .chunks_exact(2)
                    .map(|pair| (pair[0], pair[1]));
                self.top_node()?.entries.extend(entries);
            }
            op::BUILD => {
                let state = self.pop()?;
                self.top_node()?.state = Some(state);
            }
            _ => bail!("{BROKEN}: it has the unknown operation {opcode:#04x}"),
        }
        Ok(())
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).context(BROKEN)
    }

    /// A little-endian number of `size` bytes.
    fn unsigned(&mut self, size: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        bytes[..size].copy_from_slice(self.take(size)?);
        Ok(u64::from_le_bytes(bytes))
    }

    /// Bytes that come after their length, which itself takes `size` bytes.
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

    fn push(&mut self, value: Value<'a>, items: Vec<usize>) {
        self.stack.push(self.nodes.len());
        self.nodes.push(Node {
            value,
            items,
            entries: Vec::new(),
            state: None,
        });
    }

    fn top(&self) -> Result<usize> {
        self.stack.last().copied().context(BROKEN)
    }

    fn top_node(&mut self) -> Result<&mut Node<'a>> {
        let top = self.top()?;
        Ok(&mut self.nodes[top])
    }

    fn pop(&mut self) -> Result<usize> {
        self.stack.pop().context(BROKEN)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<usize>> {
        let first = self.stack.len().checked_sub(count).context(BROKEN)?;
        Ok(self.stack.split_off(first))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<usize>> {
        let mark = self.marks.pop().context(BROKEN)?;
        self.pop_many(self.stack.len().checked_sub(mark).context(BROKEN)?)
    }

    fn pop_text(&mut self) -> Result<&'a [u8]> {
        let index = self.pop()?;
        match self.nodes[index].value {
            Value::Text(text) => Ok(text),
            _ => bail!(BROKEN),
        }
    }

    fn pop_call(&mut self) -> Result<Value<'a>> {
        let arguments = self.pop()?;
        let function = self.pop()?;
        Ok(Value::Call {
            function,
            arguments,
        })
    }

    fn put_in_memo(&mut self, key_size: usize) -> Result<()> {
        let key = self.unsigned(key_size)?;
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn get_from_memo(&mut self, key_size: usize) -> Result<()> {
        let key = self.unsigned(key_size)?;
        self.stack.push(*self.memo.get(&key).context(BROKEN)?);
        Ok(())
    }
}

/// A little-endian integer of any length, in two's complement.
fn signed(bytes: &[u8]) -> f64 {
    let is_negative = bytes.last().is_some_and(|&last| last >= 0x80);
    let mut number = if is_negative { -1.0 } else { 0.0 };
    for &byte in bytes.iter().rev() {
        number = number * 256.0 + f64::from(byte);
    }
    number
}
