//! Forecasts what the server's own decoder would spill.
