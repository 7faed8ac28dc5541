//! Fills in `EventAttributes`, the structure in which NVTX takes the name, colour, category and
//! payload of a range or a mark.

use std::ffi::CStr;

use nvtx::sys::{
    self, ColorType, EventAttributes, MessageType, MessageValue, PayloadType, PayloadValue,
    StringHandle,
};

use super::style::{Payload, Style};

/// The name of a range or a mark.
pub(super) enum Message<'a> {
    Registered(StringHandle),
    /// The attributes point into this text, so it has to outlive the call that they are passed to.
    Text(&'a CStr),
}

/// The default colours. They are light enough for Nsight's black text, and far apart in hue.
const PALETTE: [u32; 16] = [
    0x8f_b8ed, 0xf6_b26b, 0x93_d48c, 0xf2_9191, 0xc3_a6e8, 0xd2_b48f, 0xf5_a9d4, 0xd9_dd72,
    0x7f_d8dd, 0xff_dd7a, 0x6f_c7a9, 0xa9_aef5, 0xff_a57f, 0xb5_e3f7, 0xb7_c9a8, 0xe0_9cef,
];

/// Makes a colour `0xRRGGBB` opaque. A colour `0xAARRGGBB` whose alpha is not zero stays as it is.
pub(super) fn opaque(color: u32) -> u32 {
    if color >> 24 == 0 { color | 0xff00_0000 } else { color }
}

/// Chooses a colour for a name. It must be the same in every run and every release, so that
/// timelines can be compared by eye.
pub(super) fn default_color(name: &str) -> u32 {
    let hash =
        name.bytes().fold(0u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x9e37_79b1));
    opaque(PALETTE[(hash >> 28) as usize])
}

/// `color` is used unless `style` has a colour.
pub(super) fn attributes(message: Message<'_>, color: u32, style: &Style) -> EventAttributes {
    let (message_type, message) = match message {
        Message::Registered(handle) => {
            (MessageType::NVTX_MESSAGE_TYPE_REGISTERED, MessageValue { registered: handle.into() })
        }
        Message::Text(text) => {
            (MessageType::NVTX_MESSAGE_TYPE_ASCII, MessageValue { ascii: text.as_ptr() })
        }
    };
    let (payload_type, payload) = match style.payload.get() {
        None => (PayloadType::NVTX_PAYLOAD_UNKNOWN, PayloadValue { ullValue: 0 }),
        Some(Payload::Unsigned(value)) => {
            (PayloadType::NVTX_PAYLOAD_TYPE_UNSIGNED_INT64, PayloadValue { ullValue: value })
        }
        Some(Payload::Signed(value)) => {
            (PayloadType::NVTX_PAYLOAD_TYPE_INT64, PayloadValue { llValue: value })
        }
        Some(Payload::Float(value)) => {
            (PayloadType::NVTX_PAYLOAD_TYPE_DOUBLE, PayloadValue { dValue: value })
        }
    };
    EventAttributes {
        version: sys::NVTX_VERSION as u16,
        size: sys::NVTX_EVENT_ATTRIBUTES_SIZE as u16,
        category: style.category.get().unwrap_or(0),
        colorType: ColorType::NVTX_COLOR_ARGB.into(),
        color: style.color.get().unwrap_or(color),
        payloadType: payload_type.into(),
        reserved0: 0,
        payload,
        messageType: message_type.into(),
        message,
    }
}
