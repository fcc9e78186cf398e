fn main() -> std::process::ExitCode {
    tallybox::cli::main()
}
