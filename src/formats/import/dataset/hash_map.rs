//! A map for keys that are looked up once for every row, where the standard hash would take much of the time.

pub type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
