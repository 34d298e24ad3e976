//! The shape of a request: its method, its fields and their types.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::Value;

/// The part of the API that Steward uses. `?` marks what is optional.
const METHODS: &[&str] = &[
    "getMe",
    "getUpdates offset?:Integer limit?:Integer timeout?:Integer allowed_updates?:[String]",
    "getFile file_id:String",
    "setMyCommands commands:[BotCommand] scope?:BotCommandScope language_code?:String",
    "answerCallbackQuery callback_query_id:String text?:String show_alert?:Boolean",
    "sendChatAction chat_id:Integer message_thread_id?:Integer action:String",
    "sendMessage chat_id:Integer message_thread_id?:Integer text:String parse_mode?:String
        link_preview_options?:LinkPreviewOptions disable_notification?:Boolean
        reply_parameters?:ReplyParameters reply_markup?:InlineKeyboardMarkup",
    "sendMessageDraft chat_id:Integer message_thread_id?:Integer draft_id:Integer text?:String
        parse_mode?:String",
    "sendDocument chat_id:Integer message_thread_id?:Integer document:String caption?:String
        parse_mode?:String disable_notification?:Boolean disable_content_type_detection?:Boolean
        reply_parameters?:ReplyParameters reply_markup?:InlineKeyboardMarkup",
    "sendPhoto chat_id:Integer message_thread_id?:Integer photo:String caption?:String
        parse_mode?:String disable_notification?:Boolean
        reply_parameters?:ReplyParameters reply_markup?:InlineKeyboardMarkup",
    "sendVoice chat_id:Integer message_thread_id?:Integer voice:String duration?:Integer",
    "editMessageText chat_id:Integer message_id:Integer text:String parse_mode?:String
        link_preview_options?:LinkPreviewOptions reply_markup?:InlineKeyboardMarkup",
    "editMessageReplyMarkup chat_id:Integer message_id:Integer reply_markup?:InlineKeyboardMarkup",
    "deleteMessage chat_id:Integer message_id:Integer",
];
const TYPES: &[&str] = &[
    "BotCommand command:String description:String",
    "BotCommandScope type:String chat_id?:Integer user_id?:Integer",
    "InlineKeyboardMarkup inline_keyboard:[[InlineKeyboardButton]]",
    "InlineKeyboardButton text:String callback_data:String",
    "LinkPreviewOptions is_disabled?:Boolean",
    "ReplyParameters message_id:Integer allow_sending_without_reply?:Boolean",
];

static SCHEMAS: LazyLock<Vec<Schema>> = LazyLock::new(|| {
    let path = std::env::var("BOT_API_SPEC").ok().filter(|path| !path.is_empty());
    [Schema::built_in()].into_iter().chain(path.as_deref().map(Schema::read)).collect()
});

/// Fails in the test's own thread if `BOT_API_SPEC` is unreadable.
pub fn load() {
    LazyLock::force(&SCHEMAS);
}

pub fn check(method: &str, fields: &Value) -> Result<(), String> {
    SCHEMAS.iter().try_for_each(|schema| {
        let shape = schema.methods.get(method).ok_or("unknown method".to_owned());
        shape
            .and_then(|shape| schema.check_shape(shape, fields))
            .map_err(|why| format!("{why} (by {})", schema.source))
    })
}

struct Schema {
    source: &'static str,
    /// By their names in lower case.
    methods: HashMap<String, Shape>,
    types: HashMap<String, Shape>,
}

#[derive(serde::Deserialize)]
struct Shape {
    name: String,
    #[serde(default)]
    fields: Vec<Field>,
    /// If there are any, a value is one of these.
    #[serde(default)]
    subtypes: Vec<String>,
}

#[derive(serde::Deserialize)]
struct Field {
    name: String,
    types: Vec<String>,
    required: bool,
}

impl Schema {
    fn new(source: &'static str, methods: Vec<Shape>, types: Vec<Shape>) -> Self {
        let index = |shapes: Vec<Shape>| {
            shapes.into_iter().map(|shape| (shape.name.to_lowercase(), shape)).collect()
        };
        Self { source, methods: index(methods), types: index(types) }
    }

    fn built_in() -> Self {
        let field = |word: &str| {
            let (name, kind) = word.split_once(':').unwrap();
            Field {
                name: name.trim_end_matches('?').into(),
                types: vec![kind.replace('[', "Array of ").replace(']', "")],
                required: !name.ends_with('?'),
            }
        };
        let shapes = |table: &[&str]| {
            Vec::from_iter(table.iter().map(|entry| {
                let mut words = entry.split_whitespace();
                let name = words.next().unwrap().into();
                Shape { name, fields: words.map(field).collect(), subtypes: Vec::new() }
            }))
        };
        Self::new("the double's table", shapes(METHODS), shapes(TYPES))
    }

    /// The file's `methods` and `types` each map a name to a `Shape`.
    fn read(path: &str) -> Self {
        let file = std::fs::read(path).expect("BOT_API_SPEC names a file");
        let spec: Value = serde_json::from_slice(&file).expect("BOT_API_SPEC is JSON");
        let shapes = |key: &str| {
            let shapes = spec[key].as_object().expect("methods and types").values();
            shapes.map(|shape| serde_json::from_value(shape.clone()).unwrap()).collect()
        };
        Self::new("BOT_API_SPEC", shapes("methods"), shapes("types"))
    }

    fn check_shape(&self, shape: &Shape, value: &Value) -> Result<(), String> {
        if !shape.subtypes.is_empty() {
            return self.check_any(&shape.subtypes, value);
        }
        let given = value.as_object().ok_or(format!("not {}", shape.name))?;
        for (name, value) in given {
            let field = shape.fields.iter().find(|field| field.name == *name);
            let field = field.ok_or(format!("unknown field {name}"))?;
            self.check_any(&field.types, value).map_err(|why| format!("{name}: {why}"))?;
        }
        let missing =
            shape.fields.iter().find(|field| field.required && !given.contains_key(&field.name));
        missing.map_or(Ok(()), |field| Err(format!("missing field {}", field.name)))
    }

    fn check_any(&self, types: &[String], value: &Value) -> Result<(), String> {
        let faults: Option<Vec<_>> =
            types.iter().map(|name| self.check_type(name, value).err()).collect();
        faults.map_or(Ok(()), |faults| Err(faults.join(", or ")))
    }

    fn check_type(&self, name: &str, value: &Value) -> Result<(), String> {
        if let Some(item) = name.strip_prefix("Array of ") {
            let items = value.as_array().ok_or(format!("not {name}"))?;
            return items.iter().try_for_each(|value| self.check_type(item, value));
        }
        let fits = match name {
            "Integer" => value.is_i64(),
            "Float" => value.is_number(),
            "Boolean" => value.is_boolean(),
            "String" | "InputFile" => value.is_string(),
            _ => return self.check_shape(&self.types[&name.to_lowercase()], value),
        };
        if fits { Ok(()) } else { Err(format!("not {name}")) }
    }
}
