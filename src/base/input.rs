//! Reads a file or a stream as text, and refuses input that is too large or wrongly encoded.

use std::io::Read;

/// Reads UTF-8, or the UTF-16 with a byte order mark that PowerShell's `>` writes. Any other
/// encoding is refused, since names in it would be misread.
pub(crate) fn text(reader: impl Read, max_bytes: usize) -> Result<String, String> {
    let mut bytes = Vec::new();
    reader.take(max_bytes as u64 + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() > max_bytes {
        return Err(crate::base::text::too_large(max_bytes));
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(format!(
            "it is not valid {}: it is damaged, or is in another encoding, such as Windows-1252; \
             save it as UTF-8",
            encoding.name()
        ));
    }
    Ok(text.into_owned())
}

/// Like [`text`], but a file whose size is over the limit is refused without being read.
#[cfg(feature = "cli")]
pub(crate) fn file_text(file: std::fs::File, max_bytes: usize) -> Result<String, String> {
    match file.metadata() {
        Ok(metadata) if metadata.len() > max_bytes as u64 => {
            Err(crate::base::text::too_large(max_bytes))
        }
        _ => text(file, max_bytes),
    }
}
