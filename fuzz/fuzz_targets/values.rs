#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| unwal_fuzz::run(unwal_fuzz::values::check, input));
