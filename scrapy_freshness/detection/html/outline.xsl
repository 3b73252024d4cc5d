<?xml version="1.0" encoding="UTF-8"?>
<!--
  Flattens a page into triples of (label, target, text), each field led by U+FDD0. An empty label
  closes an element. U+FDD1 leads each attribute of a label. Both are noncharacters, which Unicode
  sets aside for such use. Plain paragraphs, items and cells, which are half of all elements, get no
  triple: U+007F in a text ends a line. A space follows an inline element, so that "$45" and
  "2 hours ago" in minified markup do not read as "$452 hours ago".

  Templates match by name, which libxslt looks up in a table. A predicate costs about as much as
  parsing the element did, so there are few. Never add xsl:strip-space: it alters the input tree.
-->
<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
  <xsl:output method="text" encoding="UTF-8"/>
  <xsl:param name="prunable"/>

  <xsl:template match="/">
    <xsl:text>&#xFDD0;body&#xFDD0;&#xFDD0;</xsl:text>
    <xsl:apply-templates/>
    <xsl:text>&#xFDD0;&#xFDD0;&#xFDD0;</xsl:text>
  </xsl:template>

  <xsl:template match="*" name="element">
    <xsl:text>&#xFDD0;</xsl:text>
    <xsl:value-of select="name()"/>
    <xsl:apply-templates select="@*"/>
    <xsl:text>&#xFDD0;&#xFDD0;</xsl:text>
    <xsl:apply-templates/>
    <xsl:text>&#xFDD0;&#xFDD0;&#xFDD0; </xsl:text>
  </xsl:template>

  <!-- The commonest tags are spelled out, which saves looking up their names. -->
  <xsl:template match="div">
    <xsl:text>&#xFDD0;div</xsl:text>
    <xsl:apply-templates select="@*"/>
    <xsl:text>&#xFDD0;&#xFDD0;</xsl:text>
    <xsl:apply-templates/>
    <xsl:text>&#xFDD0;&#xFDD0;&#xFDD0;</xsl:text>
  </xsl:template>
  <xsl:template match="li">
    <xsl:text>&#xFDD0;li</xsl:text>
    <xsl:apply-templates select="@*"/>
    <xsl:text>&#xFDD0;&#xFDD0;</xsl:text>
    <xsl:apply-templates/>
    <xsl:text>&#xFDD0;&#xFDD0;&#xFDD0;</xsl:text>
  </xsl:template>

  <xsl:template match="html|head|body|tbody|b|strong|em|u|font|sup|sub|code|abbr|picture|wbr">
    <xsl:apply-templates/>
    <xsl:text> </xsl:text>
  </xsl:template>

  <xsl:template match="h2|h3|h4|h5|h6">&#x7F;<xsl:apply-templates/>&#x7F;</xsl:template>

  <xsl:template match="p|dd|option">
    <xsl:choose>
      <xsl:when test="@class or @* and (@disabled or @hidden or @id)"><xsl:call-template name="element"/></xsl:when>
      <xsl:otherwise>&#x7F;<xsl:apply-templates/>&#x7F;</xsl:otherwise>
    </xsl:choose>
  </xsl:template>

  <xsl:template match="td">
    <xsl:if test="not(node()) and ../td[3]">&#x7F;–&#x7F;</xsl:if>
    <xsl:choose>
      <xsl:when test="@class|@id|*"><xsl:call-template name="element"/></xsl:when>
      <xsl:otherwise>&#x7F;<xsl:apply-templates/>&#x7F;</xsl:otherwise>
    </xsl:choose>
  </xsl:template>

  <xsl:template match="span|i">
    <xsl:choose>
      <xsl:when test="@class or @* and (count(@*) > count(@style) or contains(@style, 'display')
          or contains(@style, 'line-through'))"><xsl:call-template name="element"/></xsl:when>
      <xsl:otherwise><xsl:apply-templates/><xsl:text> </xsl:text></xsl:otherwise>
    </xsl:choose>
  </xsl:template>

  <!-- A list or a table of plain text with few links holds no cards and is no layout. -->
  <xsl:template match="ul|ol|table">
    <xsl:text>&#xFDD0;</xsl:text>
    <xsl:value-of select="name()"/>
    <xsl:apply-templates select="@*"/>
    <xsl:text>&#xFDD0;&#xFDD0;</xsl:text>
    <xsl:choose>
      <xsl:when test="descendant::li/@class or descendant::a and count(descendant::a) * 2 > count(li|tr|tbody/tr)
          or self::table and (descendant::td/@class or descendant::tr/@class or descendant::table)">
        <xsl:apply-templates/>
      </xsl:when>
      <xsl:otherwise><xsl:apply-templates mode="plain"/></xsl:otherwise>
    </xsl:choose>
    <xsl:text>&#xFDD0;&#xFDD0;&#xFDD0;</xsl:text>
  </xsl:template>
  <xsl:template mode="plain" match="li|tr|ul|ol|tbody|thead">
    <xsl:text>&#x7F;</xsl:text>
    <xsl:apply-templates mode="plain"/>
    <xsl:text>&#x7F;</xsl:text>
  </xsl:template>
  <!-- An empty cell keeps its place, or else a tick could move to the next column unseen. -->
  <xsl:template mode="plain" match="td">
    <xsl:text>&#x7F;</xsl:text>
    <xsl:apply-templates mode="plain"/>
    <xsl:if test="not(* or normalize-space() and . != '&#xA0;')">–</xsl:if>
    <xsl:text>&#x7F;</xsl:text>
  </xsl:template>
  <xsl:template mode="plain" match="*"><xsl:apply-templates select="."/></xsl:template>

  <xsl:template match="script|style|link|base|title"/>

  <!-- Most hold a tracking pixel or ask for JavaScript, but some hold the whole page. -->
  <xsl:template match="noscript">
    <xsl:if test="normalize-space() and not(contains(., 'cript')) or string-length() > 600
        or img/@alt != ''">
      <xsl:apply-templates/>
    </xsl:if>
  </xsl:template>

  <xsl:template match="svg">
    <xsl:if test="@aria-label or title or use">
      <xsl:value-of select="concat('&#xFDD0;svg&#xFDD0;', @aria-label, title,
          substring-after(use/@*[contains(name(), 'href')], '#'), '&#xFDD0;')"/>
    </xsl:if>
    <xsl:apply-templates select="descendant::text"/>
  </xsl:template>

  <!-- Menus, headers and footers are half of a page's elements. They are not read if they lie outside
       the content, and neither is a long menu inside it. -->
  <xsl:template match="nav|header|footer">
    <xsl:choose>
      <xsl:when test="contains($prunable, name()) and not(ancestor::li or descendant::h1
          or (ancestor::main or ancestor::article or ancestor::*/@role = 'main')
          and not(self::nav and descendant::a[12])
          or self::header and (ancestor::section or ancestor::aside)
          or self::footer and (parent::blockquote or ../h1 and not(parent::body)))">
        <xsl:text>&#xFDD0;</xsl:text>
        <xsl:value-of select="name()"/>
        <xsl:text>&#xFDD1;pruned=&#xFDD0;&#xFDD0;…&#xFDD0;&#xFDD0;&#xFDD0;</xsl:text>
      </xsl:when>
      <xsl:otherwise><xsl:call-template name="element"/></xsl:otherwise>
    </xsl:choose>
  </xsl:template>

  <xsl:template match="pre">
    <xsl:text>&#xFDD0;pre&#xFDD0;&#xFDD0;</xsl:text>
    <xsl:choose>
      <xsl:when test="descendant::a or descendant::img"><xsl:apply-templates/></xsl:when>
      <xsl:otherwise><xsl:value-of select="."/></xsl:otherwise>
    </xsl:choose>
    <xsl:text>&#xFDD0;&#xFDD0;&#xFDD0;</xsl:text>
  </xsl:template>

  <!-- A link around several elements is a card: a box, with a bare link inside. -->
  <xsl:template match="a|area">
    <xsl:text>&#xFDD0;a</xsl:text>
    <xsl:apply-templates select="@*"/>
    <xsl:choose>
      <xsl:when test="* and (*[2] or div)">
        <xsl:text>&#xFDD1;box=&#xFDD0;&#xFDD0;&#xFDD0;a&#xFDD0;</xsl:text>
        <xsl:value-of select="@href"/>
        <xsl:text>&#xFDD0;</xsl:text>
        <xsl:apply-templates/>
        <xsl:text>&#xFDD0;&#xFDD0;&#xFDD0;&#xFDD0;&#xFDD0;&#xFDD0;</xsl:text>
      </xsl:when>
      <xsl:otherwise>
        <xsl:text>&#xFDD0;</xsl:text>
        <xsl:value-of select="@href"/>
        <xsl:text>&#xFDD0;</xsl:text>
        <xsl:apply-templates/>
        <xsl:text>&#xFDD0;&#xFDD0;&#xFDD0; </xsl:text>
      </xsl:otherwise>
    </xsl:choose>
  </xsl:template>

  <xsl:template match="img|iframe|frame|embed|source|video|audio|object">
    <xsl:if test="not(@width &lt; 2 or @width = '1px' or self::iframe and @hidden
        or @style and (contains(@style, 'display:none') or contains(@style, 'display: none'))
        and (self::iframe or not(@alt != '')))">
      <xsl:text>&#xFDD0;img&#xFDD0;</xsl:text>
      <xsl:value-of select="@alt | @srcdoc"/>
      <xsl:apply-templates mode="address" select="@*"/>
      <xsl:text>&#xFDD0;</xsl:text>
    </xsl:if>
    <!-- libxml2 does not know that some of these are void, and puts what follows inside them. -->
    <xsl:if test="node() and not(self::iframe)"><xsl:apply-templates/></xsl:if>
  </xsl:template>

  <xsl:template mode="address" match="@*"/>
  <xsl:template mode="address" match="@src|@data|@poster|@data-src|@data-original|@data-lazy
      |@data-lazy-src">&#xFDD1;<xsl:value-of select="."/></xsl:template>
  <xsl:template mode="address" match="@srcset|@data-srcset">
    <xsl:if test="not(../@data-src or ../@src and not(starts-with(../@src, 'data:')))">
      <xsl:value-of select="concat('&#xFDD1;', substring-before(concat(normalize-space(), ' '), ' '))"/>
    </xsl:if>
  </xsl:template>

  <xsl:template match="br|hr">&#x7F;</xsl:template>

  <xsl:template match="meta">
    <xsl:if test="@itemprop"><xsl:call-template name="element"/></xsl:if>
  </xsl:template>
  <xsl:template match="link[@itemprop]">
    <xsl:text>&#xFDD0;img&#xFDD0;&#xFDD1;</xsl:text>
    <xsl:value-of select="@href"/>
    <xsl:text>&#xFDD0;</xsl:text>
  </xsl:template>

  <!-- Most values of form fields are tokens. -->
  <xsl:template match="input|progress|meter|data">
    <xsl:variable name="tells" select="not(self::input) or (@readonly or @disabled) and not(@type='hidden')
        or @type='submit' or @type='button' or contains(@name, 'rice') or contains(@name, 'tock')"/>
    <xsl:if test="$tells or not(@type='hidden')">
      <xsl:value-of select="concat('&#xFDD0;', name(), '&#xFDD1;type=', @type,
          '&#xFDD1;value=', @value[$tells])"/>
      <xsl:apply-templates select="@*"/>
      <xsl:text>&#xFDD0;&#xFDD0;</xsl:text>
      <xsl:apply-templates/>
      <xsl:text>&#xFDD0;&#xFDD0;&#xFDD0;</xsl:text>
    </xsl:if>
  </xsl:template>

  <xsl:template match="@*"/>
  <xsl:template match="@class">&#xFDD1;class=<xsl:value-of select="."/></xsl:template>
  <xsl:template match="@id">&#xFDD1;id=<xsl:value-of select="."/></xsl:template>
  <xsl:template match="@role|@itemprop|@content|@datetime|@hidden|@disabled|@checked
      |@aria-disabled|@aria-modal|@aria-valuenow|@data-testid|@data-component
      |@data-ad|@data-ad-slot|@data-ad-unit|@data-price|@data-price-amount|@data-amount|@data-stock
      |@data-in-stock|@data-available|@data-availability|@data-quantity|@data-status|@data-rating
      |@data-product_variations|@data-product|@price|@amount|@max|@data-freshness">
    <xsl:text>&#xFDD1;</xsl:text>
    <xsl:value-of select="name()"/>=<xsl:value-of select="."/>
  </xsl:template>

  <!-- These are common, and mostly differ, so they are read only where they tell something. -->
  <xsl:template match="@style">
    <xsl:if test="contains(., 'none') or contains(., 'line-through') or contains(., 'url(')">
      <xsl:text>&#xFDD1;style=</xsl:text>
      <xsl:value-of select="."/>
    </xsl:if>
  </xsl:template>
  <xsl:template match="@rel">
    <xsl:if test="contains(., 'sponsored')">&#xFDD1;sponsored=</xsl:if>
  </xsl:template>
  <xsl:template match="@onclick">
    <xsl:if test="contains(., 'location') or contains(., 'open(')">
      <xsl:text>&#xFDD1;onclick=</xsl:text>
      <xsl:value-of select="."/>
    </xsl:if>
  </xsl:template>
  <xsl:template match="@aria-label|@title">
    <xsl:choose>
      <xsl:when test="parent::a"/>
      <xsl:when test=". = 'Advertisement'">&#xFDD1;data-ad-slot=</xsl:when>
      <!-- A tooltip is mostly advice. It is a state where it gives a rating's figure. -->
      <xsl:when test="../@role = 'img' and name() = 'aria-label'
          or (contains(../@class, 'stars') or contains(../@class, 'rating'))
          and translate(., '0123456789', '') != .">
        <xsl:text>&#xFDD1;content=</xsl:text>
        <xsl:value-of select="."/>
      </xsl:when>
    </xsl:choose>
  </xsl:template>
</xsl:stylesheet>
