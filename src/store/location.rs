//! Store URLs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use url::Url;

use super::TableName;
use super::dialect::Dialect;

/// The parameters that sqlx reads for both servers, and those that it reads only for PostgreSQL.
const TLS_PARAMETERS: [&str; 7] = ["sslmode", "ssl-mode", "ssl-ca", "sslcert", "ssl-cert", "sslkey", "ssl-key"];
const POSTGRES_PARAMETERS: [&str; 11] = [
    "sslrootcert",
    "ssl-root-cert",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
    "statement-cache-capacity",
];

/// Where a store is, and how to log in. It prints without the password.
#[derive(Clone)]
pub struct Location {
    pub(super) driver: Driver,
    pub(super) table: TableName,
    /// What errors call the setting that names the table.
    pub(super) table_setting: &'static str,
}

#[derive(Clone)]
pub(super) enum Driver {
    Sqlite(Box<SqliteConnectOptions>),
    MySql(Box<MySqlConnectOptions>),
    Postgres(Box<PgConnectOptions>),
}

impl Location {
    fn new(driver: Driver) -> Self {
        Self { driver, table: TableName::default(), table_setting: "--table" }
    }

    /// Connecting never makes the file, since an empty one could later pass for a store.
    pub fn file(path: &Path) -> Self {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            // macOS needs this for a sync to reach the disk.
            .pragma("fullfsync", "ON")
            .row_buffer_size(1024)
            .busy_timeout(Duration::from_secs(10));
        Self::new(Driver::Sqlite(options.disable_statement_logging().into()))
    }

    /// The error never repeats the URL, which may hold a password.
    pub fn parse(text: &str, user: Option<&str>, password: Option<&str>) -> Result<Self, String> {
        let text = text.trim();
        let text = without_scheme(text, "jdbc:").unwrap_or(text);
        if let Some(path) = without_scheme(text, "sqlite:") {
            let path = path.strip_prefix("//").unwrap_or(path).split('?').next().unwrap_or_default();
            if path.is_empty() || path.contains(":memory:") || path.starts_with("file:") {
                return Err("an SQLite store must be a file, as in sqlite:///var/lib/leafd/leafd.db".into());
            }
            return Ok(Self::file(Path::new(path)));
        }
        let mut url = Url::parse(text).map_err(|error| {
            format!("{error}: write mysql://user:password@host:port/database, and percent-encode the password")
        })?;
        let postgres = match url.scheme() {
            "mysql" | "mariadb" => false,
            "postgres" | "postgresql" => true,
            _ => return Err("it must start with sqlite://, mysql://, postgres:// or jdbc:mysql://".into()),
        };
        // As it is when copied from an XML file.
        url.set_query(url.query().map(|query| query.replace("&amp;", "&")).as_deref());
        // A bare '/', '?' or '#' in a password would put the rest of it where it gets printed.
        let split = url.path().contains('@') || url.query_pairs().any(|(key, _)| key.contains('@'));
        if split || url.fragment().is_some() || url.path().len() < 2 && !postgres {
            return Err("it must end with a database's name, and a password in it must be percent-encoded".into());
        }
        check_separators(&url)?;
        let parameter = |name: &str| {
            url.query_pairs().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.into_owned())
        };
        let user = user.map(String::from).or_else(|| parameter("user"));
        let password = password.map(String::from).or_else(|| parameter("password"));
        macro_rules! logged_in {
            ($options:ty) => {{
                let mut options = <$options>::from_url(&url).map_err(|error| error.to_string())?;
                if let Some(user) = &user {
                    options = options.username(user);
                }
                if let Some(password) = &password {
                    options = options.password(password);
                }
                options.disable_statement_logging()
            }};
        }
        if postgres {
            check_parameters(&url, |key| POSTGRES_PARAMETERS.contains(&key))?;
            return Ok(Self::new(Driver::Postgres(logged_in!(PgConnectOptions).into())));
        }
        // Connector/J has hundreds that mean nothing here, so only those that ask for TLS must be known.
        let about_tls = |key: &str| key.to_lowercase().starts_with("ssl") || key.eq_ignore_ascii_case("tls");
        check_parameters(&url, |key| !about_tls(key) || key == "sslMode" || key == "sslca")?;
        let mut options = logged_in!(MySqlConnectOptions).charset("utf8mb4");
        if let Some(mode) = jdbc_tls_mode(parameter)? {
            options = options.ssl_mode(mode);
        }
        Ok(Self::new(Driver::MySql(options.into())))
    }

    pub fn with_table(self, table: TableName, table_setting: &'static str) -> Self {
        Self { table, table_setting, ..self }
    }

    pub fn table(&self) -> &TableName {
        &self.table
    }

    pub fn path(&self) -> Option<PathBuf> {
        match &self.driver {
            Driver::Sqlite(options) => Some(options.get_filename().into()),
            _ => None,
        }
    }

    /// All that decides which tables are reached. On PostgreSQL, the user and the options choose the schema.
    pub fn identity(&self) -> String {
        let database = match &self.driver {
            Driver::MySql(options) if let Some(socket) = options.get_socket() => {
                format!("{self} at {}", socket.display())
            }
            Driver::Postgres(options) => {
                let socket = options.get_socket().map(|socket| format!(" at {}", socket.display())).unwrap_or_default();
                let with = options.get_options().map(|options| format!(" with {options}")).unwrap_or_default();
                format!("{self}{socket} as {}{with}", options.get_username())
            }
            _ => self.to_string(),
        };
        // Data directories of format 1 name no table.
        if self.table == TableName::default() { database } else { format!("{database}, table {}", self.table) }
    }

    /// The store's file, if it is missing or empty.
    pub fn unmade_file(&self) -> Option<PathBuf> {
        self.path().filter(|path| !path.metadata().is_ok_and(|file| file.len() > 0))
    }

    pub(super) fn dialect(&self) -> Dialect {
        match &self.driver {
            Driver::Sqlite(_) => Dialect::Sqlite,
            Driver::MySql(_) => Dialect::MySql,
            Driver::Postgres(_) => Dialect::Postgres,
        }
    }
}

fn without_scheme<'a>(text: &'a str, scheme: &str) -> Option<&'a str> {
    text.split_at_checked(scheme.len()).filter(|(start, _)| start.eq_ignore_ascii_case(scheme)).map(|(_, rest)| rest)
}

/// After a wrong separator, a password would pass for part of a name, and be printed with it.
fn check_separators(url: &Url) -> Result<(), String> {
    let in_a_name = [url.host_str().unwrap_or_default(), url.path()].iter().any(|name| name.contains(['&', ';', '=']));
    let in_a_value =
        url.query_pairs().any(|(key, value)| key != "password" && value.to_lowercase().contains("password="));
    if in_a_name || in_a_value {
        Err("put a ? before the first parameter, and a & before each other".into())
    } else {
        Ok(())
    }
}

/// sqlx passes over a parameter that it doesn't know. That could drop a demand for TLS, or lead to another schema,
/// where every tag would count from 1.
fn check_parameters(url: &Url, also_allowed: impl Fn(&str) -> bool) -> Result<(), String> {
    let mut after_password = false;
    for (key, value) in url.query_pairs() {
        if !TLS_PARAMETERS.contains(&&*key) && !also_allowed(&key) {
            // It may be the rest of the password, after a bare '&'.
            let which = if after_password { "one after the password".into() } else { format!("{key:?}") };
            return Err(format!("a parameter, {which}, is not supported: docs/settings.md lists those that are"));
        }
        after_password |= key.eq_ignore_ascii_case("password");
        // sqlx's own error would name no file.
        if key.starts_with("ssl") && !key.to_lowercase().ends_with("mode") {
            std::fs::File::open(&*value).map_err(|error| format!("{key}: can't read {value:?}: {error}"))?;
        }
    }
    Ok(())
}

/// What Connector/J's parameters ask for. sqlx would pass over them, and so over a demand for TLS.
fn jdbc_tls_mode(parameter: impl Fn(&'static str) -> Option<String>) -> Result<Option<MySqlSslMode>, String> {
    let switch = |name| match parameter(name).map(|value| value.trim().to_lowercase()).as_deref() {
        None => Ok(None),
        Some("true" | "yes") => Ok(Some(true)),
        Some("false" | "no") => Ok(Some(false)),
        Some(_) => Err(format!("{name} must be true or false")),
    };
    Ok(match parameter("sslMode") {
        Some(mode) => Some(mode.parse().map_err(|error| format!("sslMode: {error}"))?),
        None if parameter("ssl-mode").is_some() => None,
        None if switch("useSSL")? == Some(false) => Some(MySqlSslMode::Disabled),
        None if switch("verifyServerCertificate")? == Some(true) => Some(MySqlSslMode::VerifyCa),
        None if switch("requireSSL")? == Some(true) => Some(MySqlSslMode::Required),
        None => None,
    })
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (scheme, host, port, database) = match &self.driver {
            Driver::Sqlite(options) => return write!(f, "sqlite://{}", options.get_filename().display()),
            Driver::MySql(options) => ("mysql", options.get_host(), options.get_port(), options.get_database()),
            Driver::Postgres(options) => ("postgres", options.get_host(), options.get_port(), options.get_database()),
        };
        write!(f, "{scheme}://{host}:{port}/{}", database.unwrap_or_default())
    }
}
