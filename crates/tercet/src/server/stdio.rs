//! Standard input and output as async streams. Tokio's versions use a helper thread, which costs
//! more than serving a request. Hosts connect pipes or sockets, which can be polled directly.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::peer::Endpoint;
use super::stream;

/// Serves stdio until input ends or `stop` is cancelled. The future is boxed so that it is compiled
/// once, with this crate's settings.
pub(super) fn serve(
    endpoint: Arc<Endpoint>,
    stop: CancellationToken,
) -> BoxFuture<'static, io::Result<()>> {
    #[cfg_attr(not(unix), allow(unused_mut))]
    let future = async {
        let mut input: Box<dyn AsyncRead + Send + Unpin> = Box::new(tokio::io::stdin());
        let mut output: Box<dyn AsyncWrite + Send + Unpin> = Box::new(tokio::io::stdout());
        #[cfg(unix)]
        let pipes = [unix::Pipe::new(io::stdin())?, unix::Pipe::new(io::stdout())?];
        #[cfg(unix)]
        if let Some(pipe) = &pipes[0] {
            input = Box::new(pipe.to_receiver()?);
        }
        #[cfg(unix)]
        if let Some(pipe) = &pipes[1] {
            output = Box::new(pipe.to_sender()?);
        }
        stream::serve(endpoint, input, output, stop.cancelled_owned()).await
    };
    // A separate task, or each message would also poll whatever the caller awaits concurrently.
    Box::pin(async { AbortOnDropHandle::new(tokio::spawn(future)).await? })
}

#[cfg(unix)]
mod unix {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileTypeExt;

    use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
    use tokio::net::unix::pipe::{Receiver, Sender};

    /// A pipe or socket that is non-blocking until this is dropped. Other processes may share it.
    pub(super) struct Pipe {
        file: File,
        original_flags: OFlags,
    }

    impl Pipe {
        /// Returns `None` for a terminal or a file.
        pub(super) fn new(stream: impl AsFd) -> io::Result<Option<Self>> {
            let file = File::from(stream.as_fd().try_clone_to_owned()?);
            let file_type = file.metadata()?.file_type();
            if !file_type.is_fifo() && !file_type.is_socket() {
                return Ok(None);
            }
            let original_flags = fcntl_getfl(&file)?;
            fcntl_setfl(&file, original_flags | OFlags::NONBLOCK)?;
            Ok(Some(Self { file, original_flags }))
        }

        pub(super) fn to_receiver(&self) -> io::Result<Receiver> {
            Receiver::from_file_unchecked(self.file.try_clone()?)
        }

        pub(super) fn to_sender(&self) -> io::Result<Sender> {
            // A larger buffer takes a large reply in one write; each refill would wake both ends.
            // A user's pipes share a limit of 64 MiB, and a failure is harmless.
            #[cfg(target_os = "linux")]
            {
                const PIPE_BYTES: usize = 256 << 10;
                if rustix::pipe::fcntl_getpipe_size(&self.file).is_ok_and(|size| size < PIPE_BYTES)
                {
                    let _ = rustix::pipe::fcntl_setpipe_size(&self.file, PIPE_BYTES);
                }
            }
            Sender::from_file_unchecked(self.file.try_clone()?)
        }
    }

    impl Drop for Pipe {
        fn drop(&mut self) {
            // Input and output can be one socket, whose second `Pipe` saw the first one's change.
            if !self.original_flags.contains(OFlags::NONBLOCK) {
                let _ = fcntl_setfl(&self.file, self.original_flags);
            }
        }
    }
}
