//! The state dicts that `torch.save` writes, in its zip form and in the older one.

use std::collections::{BTreeMap, HashMap};
use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};

use super::archive::Archive;
use super::array::{Array, Budget, Element};
use super::pickle::{Object, Pickle};

pub type Tensors = BTreeMap<String, Array>;

/// Where a checkpoint may hold the actor.
const ACTOR_ENTRIES: [&str; 3] = ["actor", "actor_state_dict", "state_dict"];

/// The first pickle of the older form. Here a number is a float, which rounds it.
const OLD_MAGIC: f64 = 0x1950_a86a_20f9_469c_fc6c_u128 as f64;

pub fn is_old_form(mut bytes: &[u8]) -> bool {
    let magic = Pickle::parse(&mut bytes)
        .ok()
        .and_then(|first| first.root().number());
    magic.is_some_and(|magic| (magic / OLD_MAGIC - 1.0).abs() < 1e-14)
}

/// A tensor as a pickle describes it.
struct View<'a> {
    storage: &'a str,
    element: Element,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl<'a> View<'a> {
    fn of(object: Object<'a>) -> Result<Option<Self>> {
        let tensor = if object.class() == Some("_rebuild_parameter") {
            object.argument(0)?
        } else {
            object
        };
        if !matches!(
            tensor.class(),
            Some("_rebuild_tensor" | "_rebuild_tensor_v2")
        ) {
            return Ok(None);
        }
        let storage = tensor.argument(0)?.persistent()?;
        let code = match storage.item(1)?.class().unwrap_or_default() {
            "FloatStorage" => "f4",
            "DoubleStorage" => "f8",
            "HalfStorage" => "f2",
            "BFloat16Storage" => "B2",
            "LongStorage" => "i8",
            "IntStorage" => "i4",
            "ByteStorage" | "BoolStorage" => "u1",
            other => bail!("a tensor is held in a `{other:.60}`"),
        };
        Ok(Some(Self {
            storage: storage
                .item(2)?
                .text()
                .context("a tensor names no storage")?,
            element: Element::parse(code)?,
            offset: tensor.argument(1)?.count()?,
            shape: tensor.argument(2)?.counts()?,
            strides: tensor.argument(3)?.counts()?,
        }))
    }

    fn read(&self, storage: &[u8], budget: &Budget) -> Result<Array> {
        self.element
            .strided(storage, self.offset, &self.shape, &self.strides, budget)
    }
}

/// The actor's tensors: the whole file, the first of a tuple, or an entry of a checkpoint.
fn actor<'a>(root: Object<'a>) -> Result<Vec<(&'a str, View<'a>)>> {
    if let Some(class) = root.class().filter(|&class| class != "OrderedDict") {
        bail!(
            "it holds a pickled `{class:.60}`, whose code is not in the file: save `actor.state_dict()` instead"
        );
    }
    let in_checkpoint = ACTOR_ENTRIES.iter().find_map(|name| root.get(name));
    let state_dict = match root.items().next().or(in_checkpoint) {
        Some(inner) => {
            refuse_statistics(root)?;
            for other in root.items().skip(1) {
                refuse_statistics(other)?;
            }
            inner
        }
        None => root,
    };
    views(state_dict)
}

fn views<'a>(state_dict: Object<'a>) -> Result<Vec<(&'a str, View<'a>)>> {
    let mut views = Vec::new();
    for (name, value) in state_dict.entries() {
        let Some(view) = View::of(value)? else {
            bail!(
                "it is a checkpoint, whose `{name:.60}` is not a tensor: save `actor.state_dict()` alone, or under `actor`"
            );
        };
        views.push((name, view));
    }
    ensure!(
        !views.is_empty(),
        "it is a file of `torch.save` without a state dict: save `actor.state_dict()` instead"
    );
    Ok(views)
}

/// For a dict beside the actor, which would otherwise be passed over.
pub fn refuse_statistics(dict: Object) -> Result<()> {
    match dict
        .entries()
        .find(|&(name, value)| is_statistic(name, value))
    {
        Some((name, _)) => bail!(
            "beside the actor it holds `{name:.60}`, so its observations seem to be normalised: convert it to our format"
        ),
        None => Ok(()),
    }
}

fn is_statistic(name: &str, value: Object) -> bool {
    let name = name.to_lowercase();
    let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let last_word = name.rsplit(['_', '.', '/']).next().unwrap_or_default();
    let is_moment = ["mean", "std", "var", "rms", "normalizer", "scaler"].contains(&last_word);
    let is_scaling =
        has_any(&["obs", "ob_", "input"]) && has_any(&["norm", "stats", "filter", "rms"]);
    let is_of_something_else = has_any(&["reward", "return", "log", "grad"]);
    // Such as the deviation of the exploration noise, or a flag.
    let is_setting = value.is_plain() && !(is_moment && has_any(&["obs", "state"]));
    (is_moment || is_scaling) && !is_of_something_else && !is_setting
}

/// The actor's tensors, from a file in either form.
pub fn read(bytes: &[u8], budget: &Budget) -> Result<Tensors> {
    if is_old_form(bytes) {
        read_old_form(bytes, budget)
    } else {
        read_zip(bytes, None, budget)
    }
}

/// One state dict from a dict of several.
pub fn read_module(bytes: &[u8], module: &str, budget: &Budget) -> Result<Tensors> {
    read_zip(bytes, Some(module), budget)
}

fn read_zip(bytes: &[u8], module: Option<&str>, budget: &Budget) -> Result<Tensors> {
    let mut archive = Archive::open(Cursor::new(bytes))?;
    let members = archive.names();
    let folder = members
        .iter()
        .find_map(|name| name.strip_suffix("data.pkl"))
        .context("it holds no `data.pkl`")?;
    let byte_order = format!("{folder}byteorder");
    if members.contains(&byte_order) {
        ensure!(
            archive.read(&byte_order, 6, budget)? == b"little",
            "it comes from a big-endian machine"
        );
    }
    let data = archive.read(&format!("{folder}data.pkl"), usize::MAX, budget)?;
    let pickle = Pickle::parse(&mut &data[..])?;
    let mut tensors = Tensors::new();
    let root = pickle.root();
    let views = match module {
        Some(name) => views(
            root.get(name)
                .with_context(|| format!("it has no `{name}`"))?,
        )?,
        None => actor(root)?,
    };
    for (name, view) in views {
        let member = format!("{folder}data/{}", view.storage);
        let storage = archive.read(&member, usize::MAX, budget)?;
        tensors.insert(name.to_owned(), view.read(&storage, budget)?);
    }
    Ok(tensors)
}

/// Five pickles, then each storage after its number of values.
fn read_old_form(mut bytes: &[u8], budget: &Budget) -> Result<Tensors> {
    let _magic = Pickle::parse(&mut bytes)?;
    let _protocol = Pickle::parse(&mut bytes)?;
    let _machine = Pickle::parse(&mut bytes)?;
    let saved = Pickle::parse(&mut bytes)?;
    let storage_keys = Pickle::parse(&mut bytes)?;
    let views = actor(saved.root())?;

    // Storages that the actor does not use must be stepped over, which takes their types too.
    let all_views = saved
        .objects()
        .filter_map(|object| View::of(object).ok().flatten());
    let value_sizes: HashMap<_, _> = all_views
        .map(|view| (view.storage, view.element.size))
        .collect();
    let mut storages = HashMap::new();
    for key in storage_keys.root().items().filter_map(Object::text) {
        let value_size = value_sizes
            .get(key)
            .context("it lists a storage that no tensor uses")?;
        let count = bytes.split_off(..8).context("it is cut short")?;
        let count = u64::from_le_bytes(count.try_into()?) as usize;
        let storage = bytes.split_off(..count.saturating_mul(*value_size));
        storages.insert(key, storage.context("it is cut short")?);
    }

    let mut tensors = Tensors::new();
    for (name, view) in views {
        let storage = storages
            .get(view.storage)
            .context("a tensor's storage is missing")?;
        tensors.insert(name.to_owned(), view.read(storage, budget)?);
    }
    Ok(tensors)
}
