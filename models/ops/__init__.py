"""Operations that are only about speed. Each has a test against its plain form."""
