//! The traits that make an async function a handler.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::input::Input;
use super::reply::IntoReply;
use crate::json::RawJson;
use crate::protocol::{CompletionRequest, Outcome, Reply, RpcResult};
use crate::provider::Context;
use crate::schema::Violation;

type ReplyFuture<R> = BoxFuture<'static, RpcResult<R>>;

/// An async function or closure whose parameters are extractors, and whose result can be an `R`.
///
/// `E` is the inferred tuple of parameter types. The [module](super) lists the valid ones.
#[diagnostic::on_unimplemented(
    message = "a handler must be an async function or closure of at most six parameters",
    note = "its future must borrow nothing from the closure; share values through `State<T>`"
)]
pub trait Handler<E, R>: Send + Sync + 'static {
    #[doc(hidden)]
    fn signature() -> Signature;

    #[doc(hidden)]
    fn start(&self, invocation: &Invocation<'_>) -> Result<ReplyFuture<R>, Violation>;
}

/// A parameter of a handler whose reply is an `R`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an extractor for this kind of handler",
    note = "wrap arguments in `Args<T>`, template variables in `Vars<T>` and shared values in `State<T>`",
    note = "the `T` of `Args` and `Vars` needs `serde::Deserialize` and `schemars::JsonSchema`"
)]
pub trait Extract<R>: Sized {
    #[doc(hidden)]
    fn describe(_signature: &mut Signature) {}

    #[doc(hidden)]
    fn extract(invocation: &Invocation<'_>) -> Result<Self, Violation>;
}

/// The schemas and requirements that are derived from a handler's types.
#[doc(hidden)]
#[derive(Clone, Default)]
pub struct Signature {
    pub(super) input: Option<Value>,
    pub(super) output: Option<Value>,
    pub(super) states: Vec<(&'static str, TypeId)>,
    pub(super) takes_input: bool,
    pub(super) takes_log: bool,
    /// Whether the handler validates its arguments, so that the router does not.
    pub(super) validates_arguments: bool,
}

/// The request data that extractors read.
#[doc(hidden)]
pub struct Invocation<'a> {
    pub(super) cx: &'a Context,
    pub(super) states: &'a BTreeMap<TypeId, Arc<dyn Any + Send + Sync>>,
    /// Arguments or template variables, already validated.
    pub(super) arguments: RawJson,
    pub(super) uri: &'a str,
    pub(super) completion: Option<&'a CompletionRequest>,
    pub(super) input: Option<Input>,
}

// A single implementation for all arities lets the compiler name the invalid parameter or result,
// or the value that is not `Send`.
impl<F, E, R> Handler<E, R> for F
where
    F: AsyncFunction<E>,
    F::Future: Send,
    E: Parameters<R>,
    F::Output: IntoReply<R>,
{
    fn signature() -> Signature {
        let mut signature = Signature { output: F::Output::schema(), ..Signature::default() };
        E::describe(&mut signature);
        signature
    }

    fn start(&self, invocation: &Invocation<'_>) -> Result<ReplyFuture<R>, Violation> {
        let future = self.call_with(E::extract(invocation)?);
        Ok(Box::pin(async { future.await.into_reply() }))
    }
}

/// A function whose parameters are the tuple `E`.
#[doc(hidden)]
pub trait AsyncFunction<E>: Send + Sync + 'static {
    type Output;
    type Future: Future<Output = Self::Output> + 'static;

    fn call_with(&self, parameters: E) -> Self::Future;
}

/// A tuple of extractors.
#[doc(hidden)]
pub trait Parameters<R>: Sized {
    fn describe(signature: &mut Signature);

    fn extract(invocation: &Invocation<'_>) -> Result<Self, Violation>;
}

macro_rules! impl_handlers {
    ($(($($extractor:ident),*))*) => {$(
        impl<F, Fut, $($extractor),*> AsyncFunction<($($extractor,)*)> for F
        where
            F: Fn($($extractor),*) -> Fut + Send + Sync + 'static,
            Fut: Future + 'static,
        {
            type Output = Fut::Output;
            type Future = Fut;

            #[allow(non_snake_case)]
            fn call_with(&self, ($($extractor,)*): ($($extractor,)*)) -> Fut {
                self($($extractor),*)
            }
        }

        #[allow(unused_variables)]
        impl<R, $($extractor: Extract<R>),*> Parameters<R> for ($($extractor,)*) {
            fn describe(signature: &mut Signature) {
                $($extractor::describe(signature);)*
            }

            fn extract(invocation: &Invocation<'_>) -> Result<Self, Violation> {
                Ok(($($extractor::extract(invocation)?,)*))
            }
        }
    )*};
}
impl_handlers! { () (A) (A, B) (A, B, C) (A, B, C, D) (A, B, C, D, E) (A, B, C, D, E, G) }

type StartFn<R> = dyn Fn(&Invocation<'_>) -> Result<ReplyFuture<R>, Violation> + Send + Sync;

/// A handler with its types erased.
#[derive(Clone)]
pub(super) struct ErasedHandler<R> {
    pub signature: Signature,
    start: Arc<StartFn<R>>,
}

impl<R> ErasedHandler<R> {
    pub(super) fn new<E, H: Handler<E, R>>(handler: H) -> Self {
        let signature = H::signature();
        Self { signature, start: Arc::new(move |invocation| handler.start(invocation)) }
    }

    /// Runs the handler. `reject` builds the reply if the arguments do not decode as its types.
    pub(super) async fn handle_invocation(
        &self,
        mut invocation: Invocation<'_>,
        reject: fn(Violation) -> RpcResult<R>,
    ) -> Reply<R> {
        if self.signature.takes_input {
            invocation.input = Some(Input::from_context(invocation.cx));
        }
        match ((self.start)(&invocation), &invocation.input) {
            (Err(violation), _) => reject(violation).map(Outcome::Done),
            (Ok(future), None) => future.await.map(Outcome::Done),
            (Ok(future), Some(input)) => Box::pin(input.run_handler(future)).await,
        }
    }
}
