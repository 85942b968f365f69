//! The formulas of a manifest: arithmetic on vectors, with NumPy's indexing and broadcasting.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

const MOST_CHARACTERS: usize = 2000;
const MOST_NESTING: usize = 32;

/// What the names in a formula stand for.
pub trait Scope {
    type Variable;
    /// A variable, and its width.
    fn variable(&mut self, name: &str) -> Result<(Self::Variable, usize)>;
    /// A variable that holds what `inner` came to before the step.
    fn previous(&mut self, inner: Expression<Self::Variable>) -> Result<Self::Variable>;
}

pub struct Expression<V> {
    node: Node<V>,
    pub width: usize,
}

enum Node<V> {
    Number(f64),
    Variable(V),
    Slice(Box<Expression<V>>, Range<usize>),
    Each(fn(f64) -> f64, Box<Expression<V>>),
    Reduce(fn(&[f64]) -> f64, Box<Expression<V>>),
    Pair(Operator, Box<[Expression<V>; 2]>),
}

type Operator = fn(f64, f64) -> f64;

/// From the loosest binding to the tightest. A comparison gives 1 or 0.
const OPERATORS: [&[(&str, Operator)]; 5] = [
    &[("or", |a, b| f64::from(a != 0.0 || b != 0.0))],
    &[("and", |a, b| f64::from(a != 0.0 && b != 0.0))],
    &[
        ("<=", |a, b| f64::from(a <= b)),
        (">=", |a, b| f64::from(a >= b)),
        ("<", |a, b| f64::from(a < b)),
        (">", |a, b| f64::from(a > b)),
    ],
    &[("+", |a, b| a + b), ("-", |a, b| a - b)],
    &[("*", |a, b| a * b), ("/", |a, b| a / b)],
];
const COMPARISONS: usize = 2;
/// Unlike `f64::min` and `f64::max`, these do not hide a NaN.
const MIN: Operator = |a, b| if a < b || a.is_nan() { a } else { b };
const MAX: Operator = |a, b| if a > b || a.is_nan() { a } else { b };

impl<V> Expression<V> {
    pub fn parse(text: &str, scope: &mut impl Scope<Variable = V>) -> Result<Self> {
        ensure!(
            text.len() <= MOST_CHARACTERS,
            "a formula has at most {MOST_CHARACTERS} characters"
        );
        let mut parser = Parser {
            rest: text.trim(),
            scope,
            depth: 0,
        };
        let whole = parser.level(0).and_then(|expression| {
            ensure!(
                parser.rest.is_empty(),
                "an operator is missing before `{}`",
                parser.rest
            );
            Ok(expression)
        });
        whole.with_context(|| format!("in the formula `{text}`"))
    }

    pub fn evaluate(&self, read: &impl Fn(&V) -> Vec<f64>) -> Vec<f64> {
        match &self.node {
            Node::Number(number) => vec![*number],
            Node::Variable(variable) => read(variable),
            Node::Slice(inner, range) => inner.evaluate(read)[range.clone()].to_vec(),
            Node::Each(function, inner) => inner.evaluate(read).into_iter().map(function).collect(),
            Node::Reduce(function, inner) => vec![function(&inner.evaluate(read))],
            Node::Pair(operator, pair) => {
                let left = pair[0].evaluate(read);
                let right = pair[1].evaluate(read);
                (0..self.width)
                    .map(|index| operator(left[index % left.len()], right[index % right.len()]))
                    .collect()
            }
        }
    }

    fn each(self, function: fn(f64) -> f64) -> Self {
        Self {
            width: self.width,
            node: Node::Each(function, Box::new(self)),
        }
    }

    fn reduce(self, function: fn(&[f64]) -> f64) -> Self {
        Self {
            width: 1,
            node: Node::Reduce(function, Box::new(self)),
        }
    }

    fn with(self, operator: Operator, other: Self) -> Result<Self> {
        let left = self.width;
        let right = other.width;
        ensure!(
            left == right || left == 1 || right == 1,
            "{left} values cannot be combined with {right}"
        );
        Ok(Self {
            width: left.max(right),
            node: Node::Pair(operator, Box::new([self, other])),
        })
    }
}

/// The value of a formula of numbers alone.
pub fn constant(text: &str) -> Result<f64> {
    struct Nothing;
    impl Scope for Nothing {
        type Variable = ();
        fn variable(&mut self, name: &str) -> Result<((), usize)> {
            bail!("`{name}` is not a number; a var is written `${{{name}}}`")
        }
        fn previous(&mut self, _: Expression<()>) -> Result<()> {
            bail!("`previous` has no meaning here")
        }
    }
    let value = Expression::parse(text, &mut Nothing)?.evaluate(&|()| Vec::new())[0];
    ensure!(value.is_finite(), "the formula `{text}` comes to {value}");
    Ok(value)
}

struct Parser<'a, S> {
    rest: &'a str,
    scope: &'a mut S,
    depth: usize,
}

fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || "_.".contains(letter)
}

fn name_length(text: &str) -> usize {
    text.find(|letter| !is_in_name(letter))
        .unwrap_or(text.len())
}

impl<'a, S: Scope> Parser<'a, S> {
    fn take(&mut self, token: &str) -> bool {
        let is_word = token.starts_with(is_in_name);
        let rest = self
            .rest
            .strip_prefix(token)
            .filter(|rest| !(is_word && rest.starts_with(is_in_name)));
        self.rest = rest.map_or(self.rest, str::trim_start);
        rest.is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.take(token), "`{token}` is missing {}", self.place());
        Ok(())
    }

    fn place(&self) -> String {
        if self.rest.is_empty() {
            "at the end".into()
        } else {
            format!("before `{}`", self.rest)
        }
    }

    fn advance(&mut self, length: usize) -> &'a str {
        let (token, rest) = self.rest.split_at(length);
        self.rest = rest.trim_start();
        token
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        ensure!(
            self.depth <= MOST_NESTING,
            "it is nested deeper than {MOST_NESTING} levels"
        );
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn level(&mut self, level: usize) -> Result<Expression<S::Variable>> {
        let Some(operators) = OPERATORS.get(level) else {
            return self.signed();
        };
        if level == COMPARISONS && self.take("not") {
            return Ok(self
                .nested(|parser| parser.level(level))?
                .each(|value| f64::from(value == 0.0)));
        }
        let mut left = self.level(level + 1)?;
        let mut count = 0;
        while let Some((_, operator)) = operators.iter().find(|(token, _)| self.take(token)) {
            count += 1;
            ensure!(
                level != COMPARISONS || count == 1,
                "write `a < b < c` as `a < b and b < c`"
            );
            left = left.with(*operator, self.level(level + 1)?)?;
        }
        Ok(left)
    }

    fn signed(&mut self) -> Result<Expression<S::Variable>> {
        if self.take("-") {
            return Ok(self.nested(Self::signed)?.each(|value| -value));
        }
        let mut base = self.atom()?;
        while self.take("[") {
            base = self.slice(base)?;
        }
        if self.take("**") || self.take("^") {
            base.with(libm::pow, self.nested(Self::signed)?)
        } else {
            Ok(base)
        }
    }

    /// The index that comes next, if one does. A negative one counts from the end.
    fn index(&mut self, width: i64) -> Result<Option<i64>> {
        let length = self
            .rest
            .find(|letter: char| !letter.is_ascii_digit() && letter != '-')
            .unwrap_or(self.rest.len());
        if length == 0 {
            return Ok(None);
        }
        let index: i64 = self.advance(length).parse()?;
        Ok(Some(if index < 0 { index + width } else { index }))
    }

    fn slice(&mut self, whole: Expression<S::Variable>) -> Result<Expression<S::Variable>> {
        let width = whole.width as i64;
        let first = self.index(width)?;
        let range = match (self.take(":"), first) {
            (true, _) => first.unwrap_or(0)..self.index(width)?.unwrap_or(width),
            (false, Some(only)) => only..only.saturating_add(1),
            (false, None) => bail!("an index is missing {}", self.place()),
        };
        self.expect("]")?;
        ensure!(
            0 <= range.start && range.start < range.end && range.end <= width,
            "an index lies outside {width} values"
        );
        let range = range.start as usize..range.end as usize;
        Ok(Expression {
            width: range.len(),
            node: Node::Slice(Box::new(whole), range),
        })
    }

    fn atom(&mut self) -> Result<Expression<S::Variable>> {
        if self.take("(") {
            let inner = self.nested(|parser| parser.level(0))?;
            self.expect(")")?;
            return Ok(inner);
        }
        if self
            .rest
            .starts_with(|first: char| first.is_ascii_digit() || first == '.')
        {
            return self.number();
        }
        let name = self.advance(name_length(self.rest));
        ensure!(!name.is_empty(), "a value is missing {}", self.place());
        if self.take("(") {
            let call = self.nested(|parser| parser.call(name))?;
            self.expect(")")?;
            return Ok(call);
        }
        self.variable(name)
    }

    fn number(&mut self) -> Result<Expression<S::Variable>> {
        let mut length = name_length(self.rest);
        let (digits, after) = self.rest.split_at(length);
        let has_signed_exponent = digits.ends_with(['e', 'E']) && after.starts_with(['-', '+']);
        if has_signed_exponent {
            length += 1 + name_length(&after[1..]);
        }
        let text = self.advance(length);
        let Ok(number) = text.parse() else {
            bail!("`{text}` is not a number");
        };
        Ok(Expression {
            node: Node::Number(number),
            width: 1,
        })
    }

    /// A name that ends in a dot goes on in quotes: `body.'upper-arm'`.
    fn variable(&mut self, start: &str) -> Result<Expression<S::Variable>> {
        let mut name = start.to_owned();
        if start.ends_with('.')
            && let Some(quote @ ('\'' | '"')) = self.rest.chars().next()
        {
            let length = self.rest[1..]
                .find(quote)
                .context("a quote is not closed")?;
            name += &self.advance(length + 2)[1..=length];
        }
        let (variable, width) = self.scope.variable(&name)?;
        ensure!(width > 0, "`{name}` has no values in this model");
        Ok(Expression {
            node: Node::Variable(variable),
            width,
        })
    }

    fn call(&mut self, name: &str) -> Result<Expression<S::Variable>> {
        let first = self.level(0)?;
        let mut next = || self.expect(",").and_then(|()| self.level(0));
        Ok(match name {
            "abs" => first.each(f64::abs),
            "sqrt" => first.each(f64::sqrt),
            "exp" => first.each(libm::exp),
            "log" => first.each(libm::log),
            "sin" => first.each(libm::sin),
            "cos" => first.each(libm::cos),
            "tanh" => first.each(libm::tanh),
            "sum" => first.reduce(|values| values.iter().sum()),
            "norm" => {
                first.reduce(|values| values.iter().map(|value| value * value).sum::<f64>().sqrt())
            }
            "any" => first.reduce(|values| f64::from(values.iter().any(|&value| value != 0.0))),
            "all" => first.reduce(|values| f64::from(values.iter().all(|&value| value != 0.0))),
            "min" => first.with(MIN, next()?)?,
            "max" => first.with(MAX, next()?)?,
            "clip" => first.with(MAX, next()?)?.with(MIN, next()?)?,
            "previous" => Expression {
                width: first.width,
                node: Node::Variable(self.scope.previous(first)?),
            },
            _ => bail!(
                "there is no function `{name}`; choose from abs, sqrt, exp, log, sin, cos, tanh, sum, norm, any, \
                 all, min, max, clip and previous"
            ),
        })
    }
}
