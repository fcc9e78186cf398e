mod chance;
mod echoes;
mod reading;
mod turn;
