//! The console's logins and chat, and which conversation each chat of the API is.
