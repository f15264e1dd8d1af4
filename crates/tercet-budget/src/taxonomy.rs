//! The hierarchy that `search_tools` browses: categories, then servers, then tools.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use tercet::protocol::Tool;
use tercet_search::text::{for_each_word, get_prefix, stem_word, to_single_line};

use crate::settings::Budget;
use crate::tokens::RemainingTokens;

/// If more servers than this are in no configured category, they are grouped by topic.
const MAX_UNCATEGORIZED_SERVERS: usize = 30;
const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 160;
/// Topic classification reads this prefix of each tool's description.
const TOPIC_PREFIX_BYTES: usize = 120;

/// One caller's tools, grouped by category and server.
pub(crate) struct Taxonomy {
    groups: Vec<ToolGroup>,
    /// The top level: the configured categories in their order, and then the rest by name.
    pub(crate) headings: Vec<Heading>,
}

/// The tools of one server in one category.
pub(crate) struct ToolGroup {
    pub(crate) category: Option<String>,
    server: String,
    /// Indices into the caller's tools.
    pub(crate) tool_indices: Vec<usize>,
}

/// A category, or a server that has no category.
pub(crate) struct Heading {
    pub(crate) name: String,
    pub(crate) tool_count: usize,
    pub(crate) description: Option<String>,
}

impl Taxonomy {
    pub(crate) fn new(tools: &[Tool], budget: &Budget) -> Self {
        let mut indices: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, tool) in tools.iter().enumerate() {
            let configured = budget.find_category(tool).map(|category| &*category.name);
            let category = configured.or_else(|| get_source_category(tool));
            let server = get_server_name(tool).filter(|name| !name.trim().is_empty());
            let fallback = if tool.origin().is_some() { "other" } else { "tercet" };
            indices.entry((category, server.unwrap_or(fallback))).or_default().push(index);
        }
        let uncategorized_count = indices.keys().filter(|(category, _)| category.is_none()).count();
        let uses_topics = uncategorized_count > MAX_UNCATEGORIZED_SERVERS;
        let (mut groups, mut cache) = (Vec::new(), KeywordCache::new());
        for ((category, server), tool_indices) in indices {
            let tools = Vec::from_iter(tool_indices.iter().map(|&index| &tools[index]));
            let category = (category.map(|name| to_single_line(name, MAX_NAME_BYTES)))
                .or_else(|| uses_topics.then(|| classify_server(server, &tools, &mut cache)));
            let server = to_single_line(server, MAX_NAME_BYTES);
            groups.push(ToolGroup { category, server, tool_indices });
        }
        Self { headings: build_headings(&groups, budget), groups }
    }

    /// Formats as many headings as fit in `max_tokens`, with descriptions if all of those fit.
    ///
    /// A heading is included only if `is_hidden` is true for the index of one of its tools.
    pub(crate) fn format_overview(
        &self,
        max_tokens: usize,
        is_hidden: &dyn Fn(usize) -> bool,
    ) -> String {
        let groups = self
            .groups
            .iter()
            .filter(|group| group.tool_indices.iter().any(|&index| is_hidden(index)));
        let names = BTreeSet::from_iter(groups.map(ToolGroup::heading));
        let headings =
            Vec::from_iter(self.headings.iter().filter(|heading| names.contains(&*heading.name)));
        let format_entries = |include_descriptions: bool| {
            let mut remaining = RemainingTokens(max_tokens);
            let entries =
                headings.iter().map(|Heading { name, tool_count, description }| match description
                    .as_ref()
                    .filter(|_| include_descriptions)
                {
                    Some(description) => format!("{name} ({tool_count}: {description})"),
                    None => format!("{name} ({tool_count})"),
                });
            // The overview is part of a JSON string, so its escapes count.
            Vec::from_iter(entries.take_while(|entry| remaining.try_spend(&format!("{entry:?}"))))
        };
        let mut entries = format_entries(true);
        if entries.len() < headings.len() {
            entries = format_entries(false);
        }
        if (1..headings.len()).contains(&entries.len()) {
            entries.push(format!("and {} more", headings.len() - entries.len()));
        }
        entries.join(", ")
    }

    /// Returns the groups for `name`: a category, a server or `CATEGORY/SERVER`, ignoring case.
    pub(crate) fn select_groups(&self, name: &str) -> Vec<&ToolGroup> {
        let is_selected = |group: &&ToolGroup| {
            let names = [group.heading(), &group.server, &group.to_path()];
            names.iter().any(|group_name| group_name.eq_ignore_ascii_case(name))
        };
        self.groups.iter().filter(is_selected).collect()
    }

    /// Returns the shortest name that selects only `group`.
    pub(crate) fn get_unique_name(&self, group: &ToolGroup) -> String {
        let is_unique = self.select_groups(&group.server).len() == 1;
        if is_unique { group.server.clone() } else { group.to_path() }
    }

    /// Iterates over the names of all categories and servers.
    pub(crate) fn iter_names(&self) -> impl Iterator<Item = &str> {
        let categorized = self.groups.iter().filter(|group| group.category.is_some());
        let servers = categorized.map(|group| &*group.server);
        self.headings.iter().map(|heading| &*heading.name).chain(servers)
    }
}

impl ToolGroup {
    fn heading(&self) -> &str {
        self.category.as_ref().unwrap_or(&self.server)
    }

    fn to_path(&self) -> String {
        format!("{}/{}", self.category.as_deref().unwrap_or_default(), self.server)
    }
}

/// Returns the name that `tool` has on its server, without a prefix.
pub(crate) fn get_original_name(tool: &Tool) -> &str {
    tool.origin().map_or(tool.name(), |origin| &origin.name)
}

/// Returns the configured name of the server of `tool`.
///
/// A server whose tools have no prefix has no name. Its origin is a URL or a path, which does not
/// describe the tool and must not be shown to callers.
pub(crate) fn get_server_name(tool: &Tool) -> Option<&str> {
    tool.origin().filter(|origin| origin.name != tool.name()).map(|origin| &*origin.server)
}

/// Returns the category that `tool` has from its source, such as the tag of an API's operation.
pub(crate) fn get_source_category(tool: &Tool) -> Option<&str> {
    tool.origin()?.category.as_deref()
}

fn build_headings(groups: &[ToolGroup], budget: &Budget) -> Vec<Heading> {
    let mut tool_counts = BTreeMap::new();
    for group in groups {
        *tool_counts.entry(group.heading()).or_default() += group.tool_indices.len();
    }
    let mut headings = Vec::from_iter(budget.categories.iter().filter_map(|category| {
        let name = to_single_line(&category.name, MAX_NAME_BYTES);
        let description = category.description.as_ref();
        let description = description.map(|text| to_single_line(text, MAX_DESCRIPTION_BYTES));
        Some(Heading { tool_count: tool_counts.remove(&*name)?, name, description })
    }));
    for (name, tool_count) in tool_counts {
        headings.push(Heading { name: name.into(), tool_count, description: None });
    }
    headings
}

/// A topic, and one of its keywords.
type TopicKeyword = (&'static str, &'static str);
/// Caches the lookup of each word in `KEYWORDS_BY_STEM`, since stemming is slow.
type KeywordCache = HashMap<String, Option<TopicKeyword>>;

static KEYWORDS_BY_STEM: LazyLock<HashMap<String, TopicKeyword>> = LazyLock::new(|| {
    HashMap::from_iter(TOPICS.iter().flat_map(|&(topic, keywords)| {
        keywords.split(' ').map(move |keyword| (stem_word(keyword), (topic, keyword)))
    }))
});

/// Assigns a server to one of [`TOPICS`] by its keywords.
///
/// The topics are fixed, so their names are readable, stable as servers change, and free of
/// untrusted text. No model is involved, so listing tools never waits for one.
fn classify_server(server: &str, tools: &[&Tool], cache: &mut KeywordCache) -> String {
    let find_keyword = |word: &String| KEYWORDS_BY_STEM.get(&stem_word(word)).copied();
    let mut counts = BTreeMap::<_, usize>::new();
    let mut count_keywords = |text: &str, weight| {
        for_each_word(text, |word| {
            if let Some(keyword) = *cache.entry(word.into()).or_insert_with_key(find_keyword) {
                *counts.entry(keyword).or_default() += weight;
            }
        });
    };
    count_keywords(server, 3 * tools.len());
    for tool in tools {
        count_keywords(get_original_name(tool), 2);
        count_keywords(get_prefix(&tool.description().unwrap_or_default(), TOPIC_PREFIX_BYTES), 1);
    }
    // The square root favors distinct keywords over a repeated one.
    let mut scores = BTreeMap::new();
    for ((topic, _), count) in counts {
        *scores.entry(topic).or_insert(0.0) += (count as f32).sqrt();
    }
    let best = scores.into_iter().max_by(|a, b| f32::total_cmp(&a.1, &b.1));
    best.map_or("other", |(topic, _)| topic).into()
}

/// Each topic, with the keywords that indicate only that topic.
#[rustfmt::skip]
const TOPICS: &[(&str, &str)] = &[
    ("ai", "llm ai prompt reasoning thinking thought agent embedding openai gemini huggingface inference mental"),
    ("browser", "browser playwright puppeteer click screenshot navigate tab hover selenium devtools selector"),
    ("cloud", "aws azure gcp kubernetes docker container deploy terraform cluster cloudflare bucket serverless sentry grafana"),
    ("code", "code git github gitlab repository commit branch npm pypi package lint compile sdk framework component debug dependency documentation docs openapi python javascript 代码"),
    ("crypto", "crypto cryptocurrency blockchain wallet bitcoin ethereum solana defi nft coin dex onchain swap evm web3"),
    ("databases", "database sql postgres postgresql mysql sqlite mongodb redis supabase dataset bigquery elasticsearch db"),
    ("documents", "document pdf docx excel spreadsheet workbook worksheet slide powerpoint presentation markdown paragraph csv 文档"),
    ("files", "file directory folder filesystem drive 文件"),
    ("finance", "stock finance financial market ticker trading currency invoice payment bank earnings tax investment stripe 股票"),
    ("health", "health medical drug clinical patient disease nutrition fitness workout fda food recipe 菜谱"),
    ("images", "image photo chart diagram draw icon figma design svg mermaid color 3d blender 图片"),
    ("language", "translate translation dictionary grammar language vocabulary pronunciation poem 翻译"),
    ("leisure", "game player chess pokemon sport league football nba movie anime tarot astrology horoscope dice joke museum bible quran 游戏"),
    ("maths", "math calculator calculate multiply divide subtract equation matrix arithmetic sum integer 计算"),
    ("media", "video audio music youtube spotify speech voice transcript podcast playlist song 视频"),
    ("messaging", "email mail gmail slack discord telegram sms whatsapp message inbox chat send"),
    ("news", "news headline trending rss twitter tweet reddit hackernews social instagram linkedin bluesky subreddit 新闻 热榜 热门"),
    ("notes", "note notion obsidian memory knowledge remember wiki confluence flashcard"),
    ("planning", "task todo calendar jira trello asana issue project meeting reminder schedule crm ticket"),
    ("research", "paper arxiv pubmed scholar academic citation research wikipedia book doi protein gene legal law"),
    ("security", "security vulnerability cve whois dns ip scan threat encrypt decrypt malware password certificate"),
    ("shopping", "product shop shopping cart amazon shopify ecommerce coupon merchant 商品"),
    ("system", "terminal shell command process ssh desktop clipboard cpu android device"),
    ("time", "time timezone clock timestamp holiday 时间"),
    ("travel", "map geocode route direction flight hotel train travel airport station transit place airbnb trip bus 地图 车站"),
    ("weather", "weather forecast temperature climate earthquake 天气"),
    ("web", "web website webpage scrape crawl url google bing duckduckgo brave tavily exa seo 网页"),
];
