//! The three programs, run as a user would run them. One test binary, so that it links once.

mod agents;
mod arrays;
mod durability;
mod experiment;
mod harness;
mod jobs;
mod real_data;
mod refusals;
mod replay;
mod trading;
