//! The three programs, run as a user would run them. One test binary, so that it links once.

mod agents;
mod arrays;
mod bede;
mod durability;
mod experiment;
mod guest;
mod harness;
mod history;
mod interactive;
mod jobs;
mod leases;
mod lyapunov;
mod network;
mod operations;
mod pools;
mod real_data;
mod refusals;
mod replay;
mod slurm;
mod slurm_clients;
mod trading;
mod users;
