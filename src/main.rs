fn main() -> std::process::ExitCode {
    trustbell::cli::main(&trustbell::stages::kinds())
}
