//! The resources `db://NAME/schema` and `db://NAME/tables/{table}`, and the prompt `analyze`,
//! which embeds the tables for its question.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tercet::prelude::*;
use tercet::protocol::PromptArgument;

use super::{DatabaseView, Databases, get_base_uri};
use crate::discovery::SchemaText;
use crate::{Database, SqlError};

const MIME_TYPE: &str = "text/plain";
const PROMPT_NAME: &str = "analyze";

pub(super) fn add_resources(router: Router, database: &Arc<Database>) -> Router {
    let (name, dialect, template) =
        (database.name(), database.dialect(), get_table_template(database));
    let reference = Reference::template(template.clone());
    let schema_resource = Resource::new(get_schema_uri(database), format!("{name} schema"))
        .with_description(format!("The tables and views of {name}, as {dialect} DDL"))
        .with_mime_type(MIME_TYPE);
    let table_resource = ResourceTemplate::new(template, format!("{name} table"))
        .with_description(format!("One table or view of {name}, as {dialect} DDL"))
        .with_mime_type(MIME_TYPE);

    let [schema_db, table_db, names_db] = [database; 3].map(Arc::clone);
    router
        .add_resource(schema_resource, move |context| read_schema(schema_db.clone(), context))
        .add_resource_template(table_resource, move |Uri(uri), Vars(table), context| {
            read_table(table_db.clone(), uri, table, context)
        })
        .completion(reference, "table", move |partial, context| {
            complete_table(names_db.clone(), partial, context)
        })
}

fn build_contents(uri: String, schema: SchemaText) -> ResourceContents {
    let contents = ResourceContents::text(uri, schema.text);
    contents.with_mime_type(MIME_TYPE).with_truncation(schema.is_truncated)
}

/// Returns the first page of the schema.
async fn read_schema(database: Arc<Database>, context: Context) -> Result<ReadResult, RpcError> {
    let hint =
        format!("For the rest, read {} or call describe_schema.", get_table_template(&database));
    let page = database.describe_first_page(&hint, &context).await.map_err(convert_error)?;
    Ok(ReadResult::new([build_contents(get_schema_uri(&database), page)]))
}

async fn read_table(
    database: Arc<Database>,
    uri: String,
    table: String,
    context: Context,
) -> Result<ReadResult, RpcError> {
    let page = database.describe_table(&table, &context).await.map_err(convert_error)?;
    let page = page.ok_or_else(RpcError::resource_not_found)?;
    Ok(ReadResult::new([build_contents(uri, page)]))
}

async fn complete_table(
    database: Arc<Database>,
    partial: Partial,
    context: Context,
) -> Result<Completion, RpcError> {
    let names = database.list_visible_tables(&context).await.map_err(convert_error)?;
    Ok(Completion::matching(names, &partial.value))
}

fn convert_error(error: SqlError) -> RpcError {
    RpcError::new(RpcError::INTERNAL_ERROR, error.to_string())
}

fn get_schema_uri(database: &Database) -> String {
    format!("{}schema", get_base_uri(database.name()))
}

fn get_table_template(database: &Database) -> String {
    format!("{}tables/{{table}}", get_base_uri(database.name()))
}

#[derive(Deserialize, JsonSchema)]
struct AnalyzeArguments {
    question: String,
    database: Option<String>,
}

pub(super) fn add_prompt(mut router: Router, database_count: usize) -> Router {
    let question = PromptArgument::required("question").with_description("What you want to know");
    let description = "Answer a question from the data, with the schema attached";
    let mut prompt = Prompt::new(PROMPT_NAME, description).with_argument(question);
    if database_count > 1 {
        let help = "The database to look in; all of them if left out";
        prompt = prompt.with_argument(PromptArgument::optional("database").with_description(help));
        router = router.completion(Reference::prompt(PROMPT_NAME), "database", complete_database);
    }
    router.add_prompt(prompt, build_prompt)
}

/// Partitions `databases` by whether the caller may read their schemas.
fn partition_by_schema<'a>(databases: &'a Databases, context: &Context) -> DatabaseView<'a> {
    databases.partition(|base_uri| context.permissions().may_read(&format!("{base_uri}schema")))
}

async fn complete_database(
    State(databases): State<Databases>,
    partial: Partial,
    context: Context,
) -> Completion {
    Completion::matching(partition_by_schema(&databases, &context).list_names(), &partial.value)
}

async fn build_prompt(
    State(databases): State<Databases>,
    Args(args): Args<AnalyzeArguments>,
    context: Context,
) -> Result<PromptResult, RpcError> {
    let view = partition_by_schema(&databases, &context);
    if view.visible.is_empty() {
        let message =
            format!("The prompt `{PROMPT_NAME}` includes a resource that you may not read.");
        return Err(RpcError::new(RpcError::FORBIDDEN, message));
    }
    // A host's form sends a blank field as an empty string.
    let targets = match args.database.as_deref().filter(|name| !name.is_empty()) {
        None if view.visible.len() > 1 => view.visible,
        name => {
            let selected = view.select_database(name, &context);
            vec![selected.map_err(|error| RpcError::invalid_params(error.to_string()))?]
        }
    };
    let (mut messages, mut names) = (Vec::new(), Vec::new());
    for database in targets {
        let schema = database.describe_for_question(&args.question, &context).await;
        let contents = build_contents(get_schema_uri(database), schema.map_err(convert_error)?);
        messages.push(PromptMessage::user(Content::embedded(contents)));
        names.push(format!("{} ({})", database.name(), database.dialect()));
    }
    messages.push(PromptMessage::user(format!(
        "Answer my question from the data in {}, whose relevant tables are attached; \
         describe_schema has more. Get every figure with run_sql_query, and aggregate in SQL. \
         Give the answer first, then the queries behind it and anything you had to assume.\n\nQuestion: {}",
        names.join(", "),
        args.question
    )));
    Ok(PromptResult::new(messages))
}
