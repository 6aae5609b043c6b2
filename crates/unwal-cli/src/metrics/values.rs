//! The metrics, which `docs/operations.md` lists. A value that is not known is left out.

use std::sync::atomic::AtomicU64;
use std::time::SystemTime;

use prometheus_client::encoding::EncodeGaugeValue;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use unwal::serve::{ServerStatus, SlotReport};
use unwal::{Control, Counters, Lag, SlotStatus};

type Labels = [(&'static str, String); 1];

pub(super) fn of_stream(registry: &mut Registry, control: &Control) {
    // The lag comes first, so that the counters are complete whenever it is zero.
    let lag = control.lag();
    let progress = control.progress();
    of_source(registry, &lag);
    let retained =
        lag.source_lsn.zip(progress.restart_lsn).map(|(end, restart)| end.0.saturating_sub(restart.0));
    let gauges = [
        ("read_lsn", "The end of the last record that was decoded", Some(progress.read_lsn.0)),
        ("confirmed_flush_lsn", "The slot's saved position", progress.confirmed_flush_lsn.map(|lsn| lsn.0)),
        ("restart_lsn", "The slot needs the WAL from here on", progress.restart_lsn.map(|lsn| lsn.0)),
        ("retained_bytes", "The WAL that the slot needs", retained),
    ];
    gauges.into_iter().for_each(|(name, help, value)| gauge(registry, name, help, value));
    registry.register("rows", "Row changes delivered", ConstCounter::new(progress.rows));
    for (name, count) in progress.counters.named() {
        let (name, help) = describe_counter(name);
        registry.register(name, help, ConstCounter::new(count));
    }
}

pub(super) fn of_server(registry: &mut Registry, server: &ServerStatus) {
    of_source(registry, &server.lag);
    gauge(registry, "clients", "The clients that are connected", Some(server.clients as u64));

    let registry = registry.sub_registry_with_prefix("slot");
    let slots = &server.slots;
    type Value = fn(&SlotReport, Option<&SlotStatus>) -> Option<u64>;
    let gauges: [(&str, &str, Value); 8] = [
        ("active", "1 while the slot is in use", |_, status| Some(status?.active.into())),
        ("lost", "1 once the slot's WAL has been removed", |_, status| Some(status?.is_lost.into())),
        ("unreadable", "1 if the slot's files cannot be read", |_, status| Some(status.is_none().into())),
        ("lag_bytes", "The WAL that the slot's client has not confirmed", |slot, _| slot.lag_bytes),
        ("retained_bytes", "The WAL that the slot needs", |slot, _| slot.retained_bytes),
        ("limit_bytes", "The most WAL that is kept for the slot", |slot, _| Some(slot.wal_limit?.0)),
        ("confirmed_flush_lsn", "The slot's saved position", |_, status| Some(status?.confirmed_flush_lsn.0)),
        ("restart_lsn", "The slot needs the WAL from here on", |_, status| Some(status?.restart_lsn.0)),
    ];
    for (name, help, value) in gauges {
        let family =
            by_slot(slots, |slot| value(slot, slot.status.as_ref().ok()), Gauge::<u64, AtomicU64>::set);
        registry.register(name, help, family);
    }
    let seconds = by_slot(slots, |slot| Some(slot.lag_time?.as_secs_f64()), Gauge::<f64, AtomicU64>::set);
    registry.register("lag_seconds", "How long ago the slot's position was the end of the WAL", seconds);
    for (index, (name, _)) in Counters::default().named().enumerate() {
        let count = |slot: &SlotReport| Some(slot.status.as_ref().ok()?.counters.named().nth(index)?.1);
        let (name, help) = describe_counter(name);
        registry.register(name, help, by_slot(slots, count, Counter::<u64>::inc_by));
    }
}

fn of_source(registry: &mut Registry, lag: &Lag) {
    let heard_at = lag.heard_at.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let help = "1 while the server is streaming, or the files can be read on";
    gauge(registry, "source_connected", help, Some(u64::from(lag.is_connected)));
    let help = "When the server last sent anything, or more WAL was last found in the files";
    gauge(registry, "source_last_heard_timestamp_seconds", help, heard_at.map(|time| time.as_secs_f64()));
    gauge(registry, "source_lsn", "The end of the source's WAL", lag.source_lsn.map(|lsn| lsn.0));
    gauge(registry, "lag_bytes", "The WAL that the source has and that has not been decoded", lag.bytes);
    let help = "How long ago the decoded WAL was all that the source had";
    gauge(registry, "lag_seconds", help, lag.time.map(|time| time.as_secs_f64()));
}

fn gauge<N>(registry: &mut Registry, name: &str, help: &str, value: Option<N>)
where
    N: EncodeGaugeValue + std::fmt::Debug + Send + Sync + 'static,
{
    if let Some(value) = value {
        registry.register(name, help, ConstGauge::new(value));
    }
}

fn by_slot<M: Default, N>(
    slots: &[SlotReport],
    value: impl Fn(&SlotReport) -> Option<N>,
    set: impl Fn(&M, N) -> N,
) -> Family<Labels, M> {
    let family = Family::default();
    for slot in slots {
        if let Some(value) = value(slot) {
            // A folder may have any name, and the encoder escapes nothing.
            let name = slot.name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            set(&family.get_or_create(&[("slot", name)]), value);
        }
    }
    family
}

/// The name and the help of one of the counters of `pg_stat_replication_slots`.
fn describe_counter(name: &str) -> (String, String) {
    (name.replace("total_", "decoded_"), format!("{name}, as in pg_stat_replication_slots"))
}
