//! The state dicts that `torch.save` writes, in its zip form and in the older one.

use std::collections::{BTreeMap, HashMap};
use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};

use super::archive::Archive;
use super::array::{Array, Budget, Element};
use super::pickle::{Object, Pickle};

pub type Tensors = BTreeMap<String, Array>;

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
    let inner = ["actor", "actor_state_dict", "state_dict"]
        .iter()
        .find_map(|key| root.get(key));
    let own = root.items().next().or(inner);
    let mut beside = root
        .items()
        .skip(1)
        .chain(own.map(|_| root))
        .flat_map(Object::entries)
        .map(|(name, _)| name);
    if let Some(name) = beside.find(|name| is_statistic(name)) {
        bail!(
            "beside the actor it holds `{name:.60}`, so its observations seem to be normalised: convert it to our format"
        );
    }
    let entries = own.unwrap_or(root).entries();
    let views = entries.map(|(name, value)| {
        Ok((
            name,
            View::of(value)?.with_context(|| format!("its `{name:.60}` is not a tensor"))?,
        ))
    });
    views.collect()
}

fn is_statistic(name: &str) -> bool {
    let words = ["mean", "std", "var", "rms", "normalizer", "scaler"];
    name.rsplit(['_', '.'])
        .next()
        .is_some_and(|last| words.contains(&last))
        && !["reward", "return", "log", "grad"]
            .iter()
            .any(|it| name.contains(it))
}

pub fn read_zip(bytes: &[u8], budget: &Budget) -> Result<Tensors> {
    let mut archive = Archive::open(Cursor::new(bytes))?;
    let names = archive.names();
    let folder = names
        .iter()
        .find_map(|name| name.strip_suffix("data.pkl"))
        .context("it holds no `data.pkl`")?;
    ensure!(
        !names.contains(&format!("{folder}constants.pkl")),
        "it is a TorchScript program: save `actor.state_dict()` instead"
    );
    if names.contains(&format!("{folder}byteorder")) {
        ensure!(
            archive.read(&format!("{folder}byteorder"), 6, budget)? == b"little",
            "it comes from a big-endian machine"
        );
    }
    let data = archive.read(&format!("{folder}data.pkl"), usize::MAX, budget)?;
    let pickle = Pickle::parse(&mut &data[..])?;
    let tensors = actor(pickle.root())?.into_iter().map(|(name, view)| {
        let storage = archive.read(
            &format!("{folder}data/{}", view.storage),
            usize::MAX,
            budget,
        )?;
        Ok((name.to_owned(), view.read(&storage, budget)?))
    });
    tensors.collect()
}

/// Five pickles, then each storage after its number of values.
pub fn read_old_form(mut bytes: &[u8], budget: &Budget) -> Result<Tensors> {
    (0..3).try_for_each(|_| Pickle::parse(&mut bytes).map(drop))?;
    let (pickle, keys) = (Pickle::parse(&mut bytes)?, Pickle::parse(&mut bytes)?);
    let views = actor(pickle.root())?;
    // Storages that the actor does not use must be stepped over, which takes their types too.
    let all = pickle
        .objects()
        .filter_map(|object| View::of(object).ok().flatten());
    let sizes: HashMap<_, _> = all.map(|view| (view.storage, view.element.size)).collect();
    let mut storages = HashMap::new();
    for key in keys.root().items().filter_map(Object::text) {
        let size = *sizes
            .get(key)
            .context("it lists a storage that no tensor uses")?;
        let count = bytes
            .split_off(..8)
            .map(|count| u64::from_le_bytes(count.try_into().expect("eight bytes")));
        let storage =
            count.and_then(|count| bytes.split_off(..(count as usize).saturating_mul(size)));
        storages.insert(key, storage.context("it is cut short")?);
    }
    let tensors = views.iter().map(|(name, view)| {
        Ok((
            (*name).to_owned(),
            view.read(
                storages
                    .get(view.storage)
                    .context("a tensor's storage is missing")?,
                budget,
            )?,
        ))
    });
    tensors.collect()
}
