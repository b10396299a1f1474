//! `ebbcache create-password`, which the chart's Job runs.

use std::ffi::OsString;

use anyhow::{Context, bail};
use kubernetes::Api;

pub fn run(args: Vec<OsString>) -> anyhow::Result<()> {
    let args: Option<Vec<_>> = args.iter().map(|arg| arg.to_str()).collect();
    let Some(&[secret, key]) = args.as_deref() else { bail!("create-password takes the name of a Secret and a key") };
    let password = hex::encode(rand::random::<[u8; 24]>());
    let create = async { kubernetes::create_secret(&Api::in_cluster()?, secret, key, &password).await };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match runtime.block_on(create).with_context(|| format!("cannot create the Secret {secret}"))? {
        true => println!("Created the Secret {secret}"),
        false => println!("The Secret {secret} exists, and stays as it is"),
    }
    Ok(())
}
