//! Holds the page cache against `wal_consistency_checking`, under which every record shows its pages as it left them.
//!
//! Redo never applies those images. They are taken apart here, with none of the crate's code.

use std::collections::{BTreeMap, HashMap, HashSet};

use unwal_core::{Lsn, PgVersion};
use unwal_heap::{FileId, PageCache};
use unwal_testkit::{Cluster, Config, Server, check_each, for_each_record, scratch};
use unwal_wal::records::{HeapRecord, XlogRecord};
use unwal_wal::{BLOCK_SIZE, Block, LogicalRecord, Record, Rmgr, WalFormat};

/// `MaxHeapTuplesPerPage`.
const MOST_TUPLES: u16 = 291;

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, note text, pad text, body text) WITH (fillfactor = 70);
    ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
    INSERT INTO t SELECT n, 'old', repeat('p', n % 90 * 4) FROM generate_series(1, 200) n;";

/// Every kind of heap record. The rounds of updates fill pages, which are then pruned and have their room used again.
const CHANGES: &str = "UPDATE t SET note = 'new' WHERE id % 7 = 0;
    INSERT INTO t SELECT n, 'added', repeat('a', n % 200) FROM generate_series(:first, :first + 80) n;
    SELECT format('UPDATE t SET pad = pad || %s WHERE id %% 40 = 1', n) FROM generate_series(1, 25) n \\gexec
    UPDATE t SET pad = repeat('q', 900), note = NULL WHERE id % 25 = 0;
    UPDATE t SET id = id + 100000 WHERE id % 31 = 0;
    UPDATE t SET body = repeat('b', 5000) WHERE id % 45 = 0;
    UPDATE t SET note = 'beside a value out of line' WHERE id % 45 = 0;
    BEGIN; SELECT FROM t WHERE id % 20 = 2 FOR KEY SHARE;
    SAVEPOINT s; UPDATE t SET note = 'locked' WHERE id % 20 = 2; COMMIT;
    BEGIN; UPDATE t SET note = 'undone' WHERE id % 9 = 0; DELETE FROM t WHERE id % 11 = 0; ROLLBACK;
    INSERT INTO t VALUES (:first), (:first + 90) ON CONFLICT (id) DO UPDATE SET note = 'conflict';
    DELETE FROM t WHERE id % 3 = :first % 3 OR id BETWEEN :first + 30 AND :first + 90;
    VACUUM FREEZE t;
    \\set copy 'seq ' :first '00 ' :first '99'
    COPY t (id) FROM PROGRAM :'copy';
    UPDATE t SET note = 'copied' WHERE note IS NULL AND id % 4 = 0;
    DELETE FROM t WHERE id >= :first * 100 + 10;";

/// What happens before each round of changes. The first round has no checkpoint, so its pages come without images.
const BETWEEN_ROUNDS: [&str; 4] = [
    "",
    "CHECKPOINT",
    "CHECKPOINT; CHECKPOINT; CHECKPOINT; VACUUM FULL t",
    "CHECKPOINT; DELETE FROM t; VACUUM t",
];

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn after_each_record_the_cache_has_the_tuples_of_the_servers_page() {
    // With checksums, hint bits bring most images. At `logical`, records have their data beside the image.
    let variants = [("replica", false), ("replica", true), ("logical", false)];
    let jobs = Server::for_this_test().flat_map(|(name, server)| {
        variants.map(|variant| (format!("{name} with {variant:?}"), (server, variant)))
    });
    check_each(jobs, |&(server, (level, has_checksums))| {
        let settings = [
            format!("wal_level={level}"),
            format!("wal_compression={has_checksums}"),
            "wal_consistency_checking='heap,heap2'".to_owned(),
        ];
        let config =
            Config { settings: settings.into(), checksums: Some(has_checksums), ..Config::default() };
        let cluster = Cluster::with_config(server, &config);
        cluster.psql(TABLE);
        let start: Lsn = cluster.value("SELECT pg_current_wal_insert_lsn()").parse().unwrap();
        for (round, before) in BETWEEN_ROUNDS.iter().enumerate() {
            cluster.psql(&format!("{before};\n\\set first {}\n{CHANGES}", 300 + 100 * round));
        }
        let end = Lsn(cluster.switch_wal().0);
        let version = PgVersion::from_major(server.version()).unwrap();
        let system_id = cluster.value("SELECT system_identifier FROM pg_control_system()").parse().unwrap();
        let format = WalFormat::new(version, system_id, 1 << 20).unwrap();

        // The small cache has most of its pages in files.
        let folder = scratch();
        let caches = [2, 1000].map(|pages| (PageCache::new(pages, folder.path().into()), HashMap::new()));
        let mut check = Check { caches, complete: HashSet::new(), seen: HashSet::new() };
        for_each_record(&cluster.wal(), format, start..end, |record| check.take(record));
        let mut kinds = vec!["insert", "multi-insert", "update", "delete", "heap2", "incomplete page"];
        if level == "replica" {
            kinds.push("shortened update");
        }
        kinds.retain(|kind| !check.seen.contains(kind));
        assert_eq!(kinds, [""; 0], "these were never checked");
    });
}

struct Check {
    /// Each cache, with its id for each file number.
    caches: [(PageCache, HashMap<u32, FileId>); 2],
    /// The files and blocks that have had an applied image or were initialised, since the last checkpoint.
    complete: HashSet<(u32, u32)>,
    /// The kinds of record that were applied to a page without an image, and then compared.
    seen: HashSet<&'static str>,
}

impl Check {
    fn take(&mut self, record: &Record<'_>) {
        if let LogicalRecord::Control(XlogRecord::OnlineCheckpoint(_)) = LogicalRecord::of(record).unwrap() {
            self.caches.iter_mut().for_each(|(cache, _)| cache.note_checkpoint());
            self.complete.clear();
        }
        let body = record.body().unwrap();
        let file = body.blocks().next().map_or(0, |block| block.file.number);
        if file < 16384 || !matches!(record.rmgr(), Rmgr::HEAP | Rmgr::HEAP2 | Rmgr::XLOG) {
            return;
        }
        let heap = HeapRecord::parse(record.rmgr(), &body).unwrap();
        for (cache, files) in &mut self.caches {
            let id = *files.entry(file).or_insert_with(|| cache.new_file());
            cache.redo(id, record, &body, &heap).unwrap();
        }
        for block in body.blocks().filter(Block::is_main_fork) {
            if block.will_init || block.applied_image().is_some() {
                self.complete.insert((file, block.number));
            }
            // The images of the other records may be of indexes.
            if record.rmgr() != Rmgr::XLOG {
                self.compare(record, &heap, &block);
            }
        }
    }

    fn compare(&mut self, record: &Record<'_>, heap: &HeapRecord<'_>, block: &Block<'_>) {
        let image = block.image.expect("every heap record has an image");
        let page = image.restore().unwrap();
        let expected = tuples(&page);
        let is_complete = self.complete.contains(&(block.file.number, block.number));
        for (cache, files) in &mut self.caches {
            let cached = cache.page(files[&block.file.number], block.number).unwrap();
            for offset in 1..=MOST_TUPLES {
                let tuple = cached.tuple(offset);
                if tuple.is_some() || is_complete {
                    let (lsn, number) = (record.lsn(), block.number);
                    let wanted = expected.get(&offset).copied().map(masked);
                    assert_eq!(tuple.map(masked), wanted, "({number},{offset}) after the record at {lsn}");
                }
            }
        }
        if !image.is_applied() {
            self.seen.insert(match heap {
                _ if !is_complete => "incomplete page",
                HeapRecord::Insert(_) => "insert",
                HeapRecord::MultiInsert(_) => "multi-insert",
                HeapRecord::Update(update) if update.has_whole_tuple() => "update",
                HeapRecord::Update(_) => "shortened update",
                HeapRecord::Delete(_) => "delete",
                _ if record.rmgr() == Rmgr::HEAP2 => "heap2",
                _ => "other",
            });
        }
    }
}

/// The tuple of each normal line pointer, from `t_infomask2` on.
fn tuples(page: &[u8; BLOCK_SIZE]) -> BTreeMap<u16, &[u8]> {
    let lower = usize::from(u16::from_le_bytes([page[12], page[13]]));
    let pointers =
        page[24..lower].chunks(4).map(|bytes| u32::from_le_bytes(bytes.try_into().unwrap()) as usize);
    let normal = (1..).zip(pointers).filter(|(_, pointer)| pointer >> 15 & 3 == 1);
    normal.map(|(offset, pointer)| (offset, &page[pointer & 0x7FFF..][18..pointer >> 17])).collect()
}

/// A tuple's count of columns, its flags for NULLs and for variable and external values, and the rest from `t_hoff` on.
///
/// The other flags tell of locks and visibility. `heap_mask` hides some of them, and the cache keeps none.
fn masked(tuple: &[u8]) -> (u16, u8, &[u8]) {
    (u16::from_le_bytes([tuple[0], tuple[1]]) & 0x07FF, tuple[2] & 0x07, &tuple[4..])
}
