from html.parser import HTMLParser


class Title(HTMLParser):
    text = ""

    def handle_data(self, data):
        if self.lasttag == "title" and not self.text:
            self.text = data.strip()


def main(input, http):
    title = Title()
    title.feed(http.get(input["url"]).raise_for_status().text)
    return title.text
