//! The formulas of a manifest: arithmetic on vectors, with NumPy's indexing and broadcasting.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

const LONGEST: usize = 2000;
const DEEPEST: usize = 32;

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
            text.len() <= LONGEST,
            "a formula has at most {LONGEST} characters"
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
                let (a, b) = (pair[0].evaluate(read), pair[1].evaluate(read));
                (0..self.width)
                    .map(|index| operator(a[index % a.len()], b[index % b.len()]))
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
        let (a, b) = (self.width, other.width);
        ensure!(
            a == b || a == 1 || b == 1,
            "{a} values cannot be combined with {b}"
        );
        Ok(Self {
            width: a.max(b),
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
            self.depth <= DEEPEST,
            "it is nested deeper than {DEEPEST} levels"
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
                .nested(|it| it.level(level))?
                .each(|value| f64::from(value == 0.0)));
        }
        let (mut left, mut count) = (self.level(level + 1)?, 0);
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

    fn slice(&mut self, whole: Expression<S::Variable>) -> Result<Expression<S::Variable>> {
        let width = whole.width as i64;
        let index = |parser: &mut Self| {
            let length = parser
                .rest
                .find(|it: char| !it.is_ascii_digit() && it != '-')
                .unwrap_or(parser.rest.len());
            let number = (length > 0)
                .then(|| parser.advance(length).parse::<i64>())
                .transpose()?;
            anyhow::Ok(number.map(|number| if number < 0 { number + width } else { number }))
        };
        let first = index(self)?;
        let range = match (self.take(":"), first) {
            (true, _) => first.unwrap_or(0)..index(self)?.unwrap_or(width),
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
            let inner = self.nested(|it| it.level(0))?;
            return self.expect(")").map(|()| inner);
        }
        let end_of_name = |from: usize| {
            from + self.rest[from..]
                .find(|it| !is_in_name(it))
                .unwrap_or(self.rest.len() - from)
        };
        let mut length = end_of_name(0);
        ensure!(length > 0, "a value is missing {}", self.place());
        if self
            .rest
            .starts_with(|first: char| first.is_ascii_digit() || first == '.')
        {
            if self.rest[..length].ends_with(['e', 'E'])
                && self.rest[length..].starts_with(['-', '+'])
            {
                length = end_of_name(length + 1);
            }
            let text = self.advance(length);
            let number = text
                .parse()
                .ok()
                .with_context(|| format!("`{text}` is not a number"))?;
            return Ok(Expression {
                node: Node::Number(number),
                width: 1,
            });
        }
        let name = self.advance(length);
        if self.take("(") {
            let call = self.nested(|it| it.call(name))?;
            return self.expect(")").map(|()| call);
        }
        let mut name = name.to_owned();
        if let Some(quote) = self
            .rest
            .chars()
            .next()
            .filter(|it| name.ends_with('.') && "'\"".contains(*it))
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
